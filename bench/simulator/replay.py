#!/usr/bin/env python3
"""Predicts measured serving runs with `servelab bench --backend sim`.

    replay.py RUNS.csv --configs DIR --out FILE [--table FILE]

RUNS.csv has a run a row, in the columns that are read below. DIR has a folder with a config.json for each model.
A row is only turned into the flags that a user would give. The program is the one that SERVELAB names, or
build/servelab. --out gets id,output_tok_s,mean_ttft_ms,mean_tpot_ms, which are empty for a run that is refused.

--table gets the runs of grades A and B as ServeLab's own table of runs, for `servelab study accuracy --published`
and `./dev fit`.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Row = dict[str, str]
Flags = dict[str, str]

FIGURES = {"output_tok_s": "output_throughput", "mean_ttft_ms": "mean_ttft_ms", "mean_tpot_ms": "mean_tpot_ms"}
TOGGLES = {"async-scheduling", "enable-expert-parallel"}
# The table of runs is for fitting one engine.
NOT_ONE_ENGINE = {"pipeline-parallel-size", "data-parallel-size", "replicas", "disaggregation"}
QUANTIZATIONS = {"bf16": "none", "fp16": "none", "fp4": "nvfp4", "int4_awq": "awq", "int4_gptq": "gptq"}
AS_LAUNCHED = ["max_num_seqs", "max_num_batched_tokens", "gpu_memory_utilization", "max_model_len"]


def deployment(row: Row, configs: Path) -> Flags:
    flags = {"model": str(configs / row["config"]), "device": row["gpu"], "runtime": row["engine"]}
    flags |= {"tensor-parallel-size": row["tp"], "disaggregation": row["disaggregation"]}
    for column, flag in [("pp", "pipeline-parallel-size"), ("dp", "data-parallel-size"), ("replicas", "replicas")]:
        if row[column] not in ("", "1"):
            flags[flag] = row[column]
    if row["ep"] not in ("", "1"):
        flags["enable-expert-parallel"] = "true"

    weights = row["weight_dtype"]
    flags["quantization"] = QUANTIZATIONS.get(weights, weights.replace("_", "-"))
    # NVIDIA's checkpoints in these formats carry scales for the cache, and TensorRT-LLM then uses them.
    by_checkpoint = row["kv_dtype"] in ("", "auto") and row["engine"] == "trtllm" and weights in ("fp8", "nvfp4", "fp4")
    if row["kv_dtype"].startswith("fp8") or by_checkpoint:
        flags["quant"] = "kv-fp8"
    return flags


def older_vllm(row: Row) -> Flags:
    """The runtime is today's vLLM, so an older one's defaults have to be asked for."""
    of_its_day = "0.11" if row["date"].startswith(("2024", "2025")) else ""
    version = re.match(r"v?0\.(\d+)", row["engine_version"] or of_its_day)
    if row["engine"] != "vllm" or not version or int(version[1]) >= 36:
        return {}
    flags = {"gpu-memory-utilization": "0.9"}
    if int(version[1]) <= 18:
        flags |= {"scheduler": "vllm-v1", "pool-layout": "vllm"}
        if row["config"].startswith("qwen3.5"):
            flags["cache"] = "none"  # It cached no prefixes of a hybrid unless it was told to.
    if int(version[1]) < 14:
        flags["async-scheduling"] = "false"
    return flags


def launch(row: Row) -> Flags:
    flags = older_vllm(row)
    others = row["other_flags"]
    if "--async-scheduling" in others:
        flags["async-scheduling"] = "true"
    if "--performance-mode=throughput" in others and row["gpu"] in ("h100", "h200"):
        flags |= {"max-num-seqs": "2048", "max-num-batched-tokens": "16384"}  # Twice the defaults.
    if block_size := re.search(r"--block-size[ =](\d+)", others):
        flags["block-size"] = block_size[1]
    if captured := re.search(r"--max-cudagraph-capture-size[ =](\d+)", others):
        flags["max-cudagraph-capture-size"] = captured[1]
    if row["prefix_caching"]:
        flags["cache"] = "none" if row["prefix_caching"] == "off" else "lru"
    return flags | {column.replace("_", "-"): row[column] for column in AS_LAUNCHED if row[column]}


def lengths(row: Row, requests: int) -> Flags:
    if row["lengths"] == "uniform":
        ends = {kind: (int(row[f"{kind}_len_min"]), int(row[f"{kind}_len"])) for kind in ("input", "output")}
        least, most = ends["input"]
        flags = {f"{kind}-len": str(round(sum(both) / 2)) for kind, both in ends.items()}
        return flags | {"range-ratio": f"{(most - least) / (most + least):.4f}"}

    flags = {}
    for kind in ("input", "output"):
        total = row[f"total_{kind}_tokens"]
        flags[f"{kind}-len"] = str(round(float(total) / requests)) if total else row[f"{kind}_len"]
    if row["lengths"] == "sharegpt":
        flags |= {"input-spread": "1", "output-spread": "1"}
    if row["lengths"] == "nominal":
        flags["range-ratio"] = "0.1"  # Some spread: requests of exactly one length would stay in step for ever.
    return flags


def load(row: Row, folder: Path) -> Flags:
    flags = {"max-tokens": "exact", "max-concurrency": row["concurrency"], "seed": row["seed"]}
    if row["lengths"] == "trace":
        traces = [base / row["trace"] for base in (folder, folder / "traces")]
        return flags | {"trace": str(next((trace for trace in traces if trace.exists()), traces[0]))}
    # Benchmarks of a closed loop usually send ten waves.
    requests = int(row["num_requests"] or 10 * int(row["concurrency"] or 100))
    flags |= {"num-prompts": str(requests), "request-rate": row["request_rate"]}
    if row["arrivals"] == "even":
        flags["burstiness"] = "inf"
    return flags | lengths(row, requests)


def flags_of(row: Row, configs: Path, runs: Path) -> Flags:
    has_own_traces = (runs.parent / row["trace"]).exists() or (runs.parent / "traces").is_dir()
    flags = deployment(row, configs) | launch(row) | load(row, runs.parent if has_own_traces else configs.parent)
    return {flag: value for flag, value in flags.items() if value}


def predict(program: str, flags: Flags) -> dict[str, float] | str:
    """The figures, or why there are none."""
    command = [program, "bench", "--backend=sim", "--no-test-bottleneck", "--result-filename=-"]
    for flag, value in flags.items():
        command.append(f"--{'' if value == 'true' else 'no-'}{flag}" if flag in TOGGLES else f"--{flag}={value}")
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return run.stderr.strip()
    result = json.loads(run.stdout)
    if result["failed"] > 0:
        return "; ".join(result["notes"])
    return {column: result[key] for column, key in FIGURES.items()}


def write_predictions(path: Path, rows: list[Row], all_flags: list[Flags]) -> None:
    program = os.environ.get("SERVELAB") or str(Path(__file__).resolve().parents[2] / "build" / "servelab")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(lambda flags: predict(program, flags), all_flags))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", *FIGURES])
        writer.writeheader()
        for row, outcome in zip(rows, outcomes, strict=True):
            if isinstance(outcome, str):
                print(f"{row['id']}: {outcome}", file=sys.stderr)
            writer.writerow({"id": row["id"], **({} if isinstance(outcome, str) else outcome)})
    print(f"{sum(isinstance(outcome, dict) for outcome in outcomes)} of {len(rows)} runs predicted", file=sys.stderr)


def write_table(path: Path, rows: list[Row], all_flags: list[Flags]) -> None:
    lines = []
    for row, flags in zip(rows, all_flags, strict=True):
        if row["grade"] == "C" or NOT_ONE_ENGINE & flags.keys():
            continue
        figures = {key: row[column] for column, key in FIGURES.items()}
        if row["lengths"] == "nominal" and row["concurrency"]:
            figures["mean_ttft_ms"] = ""  # In a closed loop it turns on the spread, which is unknown.
        lines.append({"id": row["id"]} | flags | figures)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(column for line in lines for column in line)))
        writer.writeheader()
        writer.writerows(lines)


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [{key: value.strip() for key, value in row.items() if key} for row in csv.DictReader(file, restval="")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, metavar="RUNS.csv")
    parser.add_argument("--configs", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, metavar="FILE")
    parser.add_argument("--table", type=Path, metavar="FILE")
    options = parser.parse_args()
    outputs = [path.resolve() for path in (options.out, options.table) if path]
    if not outputs or len({options.runs.resolve(), *outputs}) <= len(outputs):
        parser.error("give --out or --table, each with a file of its own")
    try:
        rows = read_rows(options.runs)
        all_flags = [flags_of(row, options.configs.resolve(), options.runs.resolve()) for row in rows]
        if options.table:
            write_table(options.table, rows, all_flags)
        if options.out:
            write_predictions(options.out, rows, all_flags)
    except KeyError as error:
        sys.exit(f"{options.runs}: it has no column {error}")
    except ValueError as error:
        sys.exit(f"{options.runs}: {error}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
