#!/usr/bin/env python3
"""Measures `servelab serve` on `sim` with vLLM's client, beside `servelab bench` on the same load.

Usage: vllm_client.py build/servelab, with `vllm` on the PATH. It takes five minutes, as the server keeps real time.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINE = ["--backend", "sim", "--device", "a10g-vllm"]
LOAD = ["--output-len", "128", "--num-prompts", "200", "--seed", "0"]
ENDPOINTS = {"openai": "/v1/completions", "openai-chat": "/v1/chat/completions"}
MEASURES = ["output_throughput", "median_ttft_ms", "median_tpot_ms"]
QUIET_VLLM = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}


def result_of(command: list[str], file: Path) -> dict[str, float]:
    environment = os.environ | QUIET_VLLM
    run = subprocess.run([*command, "--result-filename", str(file)], env=environment, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return json.loads(file.read_text())


def measure_over_http(servelab: str, backend: str, rate: str, folder: Path) -> tuple[dict[str, float], int]:
    """Also the mean length of the prompts as the server saw them, which for a chat includes the template."""
    trace = folder / f"{backend}-{rate}.jsonl"  # A server adds to a trace that is there.
    command = [servelab, "serve", *ENGINE, "--tokenizer", TOKENIZER, "--port", "0", "--record-trace", str(trace)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[1] for line in server.stderr or () if (found := re.search(r" at (http://\S+)", line)))
            client = ["vllm", "bench", "serve", "--base-url", address, "--backend", backend]
            client += ["--endpoint", ENDPOINTS[backend], "--model", "qwen3.5-4b", "--tokenizer", TOKENIZER]
            client += ["--dataset-name", "random", "--input-len", "256", *LOAD, "--request-rate", rate, "--save-result"]
            result = result_of(client, folder / "vllm.json")
        finally:
            server.terminate()
    lengths = [json.loads(line)["input_length"] for line in trace.read_text().splitlines()[1:]]
    return result, round(sum(lengths) / len(lengths))


def main() -> None:
    servelab = sys.argv[1]
    print("| Endpoint | req/s | Prompt | Failed |", " | ".join(MEASURES), "|")
    with tempfile.TemporaryDirectory() as name:
        for backend, endpoint in ENDPOINTS.items():
            for rate in ["inf", "4"]:
                served, length = measure_over_http(servelab, backend, rate, Path(name))
                bench = [servelab, "bench", *ENGINE, "--input-len", str(length), *LOAD, "--request-rate", rate]
                direct = result_of(bench, Path(name) / "bench.json")
                cells = [f"{served[m]:.1f} / {direct[m]:.1f} ({served[m] / direct[m] - 1:+.1%})" for m in MEASURES]
                print(f"| `{endpoint}` | {rate} | {length} | {served['failed']} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
