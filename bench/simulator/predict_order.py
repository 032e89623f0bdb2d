#!/usr/bin/env python3
"""Runs the part `cpu` of the study past-the-wall by turns with its prediction, and prints its README's rows.

A shared machine's speed drifts within minutes, so each round probes a scheme and then runs it at once. It takes about
seven minutes on two cores.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from runs import PROGRAM, bench, run

MODEL = ("--model", "qwen3.5-0.8b")
LOAD = (
    "--cache none --cache-memory 160MiB --slo-tier ttft-ms=60000,tpot-ms=2000 "
    "--input-len 64 --output-len 32 --range-ratio 0.5 --num-prompts 24"
)
SCHEMES = ("bf16", "int4+kv-int4+state-int8")
SCHEDULERS = ("vllm-v1", "waves")


def with_range(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", default=20, help="of each probe")
    options = parser.parse_args()

    rates: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "this-cpu.toml")
        for seed in range(options.rounds):
            for scheme in SCHEMES:
                engine = [*MODEL, "--quant", scheme]
                run(options.program, "calibrate", *engine, "--seconds", options.seconds, "--out", profile)
                for scheduler in SCHEDULERS if seed % 2 else reversed(SCHEDULERS):
                    flags = [*engine, *LOAD.split(), "--scheduler", scheduler, "--seed", seed]
                    for backend, device in (("cpu", "cpu"), ("sim", profile)):
                        result = bench(options.program, *flags, "--backend", backend, "--device", device).result
                        rates[scheme, scheduler, backend].append(result["request_throughput"])

    for scheme in SCHEMES:
        for scheduler in SCHEDULERS:
            measured, predicted = (with_range(rates[scheme, scheduler, backend]) for backend in ("cpu", "sim"))
            print(f"| `{scheduler}` | `{scheme}` | {measured} | {predicted} |")


if __name__ == "__main__":
    main()
