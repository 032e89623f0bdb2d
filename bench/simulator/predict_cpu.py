#!/usr/bin/env python3
"""Calibrates a profile by probing the cpu back end, and checks it on three workloads that the fit never saw.

Each runs on `sim` with that profile, and several times on `cpu`, where the median counts; `spread` is the range of
those runs. The exit status is 1 if a throughput is off by more than 10%.
Run it on an idle machine: it takes about three minutes on two cores.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from runs import PROGRAM, bench, run

TOLERANCE = 0.10
# All three keep the engine busy. Below saturation throughput is the offered rate, whatever the profile says.
WORKLOADS = {
    "flood, mostly decoding": "--num-prompts 24 --input-len 32 --output-len 64",
    "long prompts in chunks": "--num-prompts 3 --input-len 1024 --output-len 16 --max-num-batched-tokens 256",
    "4 in flight, mixed": "--num-prompts 12 --input-len 96 --output-len 48 --range-ratio 0.8 --max-concurrency 4",
}
FIGURES = ("output_throughput", "mean_ttft_ms", "mean_tpot_ms")


def compare(name: str, real: list[dict[str, Any]], simulated: dict[str, Any]) -> float:
    """Prints a workload's rows, and returns the error of its throughput."""
    errors = {}
    for figure in FIGURES:
        values = [result[figure] for result in real]
        median = statistics.median(values)
        spread = (max(values) - min(values)) / median
        errors[figure] = simulated[figure] / median - 1
        print(f"{name:<26}{figure:<20}{median:>10.2f}{spread:>8.1%}{simulated[figure]:>10.2f}{errors[figure]:>+8.1%}")
    return float(errors["output_throughput"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--model", default="qwen3.5-0.8b")
    parser.add_argument("--quant", default="int4")
    parser.add_argument("--threads", default=0)
    parser.add_argument("--seconds", default=60, help="of probing")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    engine = ["--model", options.model, "--quant", options.quant]
    on_cpu = ["--threads", options.threads]

    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "this-cpu.toml")
        print(
            run(options.program, "calibrate", *engine, *on_cpu, "--seconds", options.seconds, "--out", profile).output
        )
        flags = {name: [*engine, *load.split(), "--device", profile] for name, load in WORKLOADS.items()}
        simulated = {name: bench(options.program, *flags[name], "--backend", "sim").result for name in flags}
        # In rounds, so that a slow spell of the machine spoils one run of each and not all runs of one.
        rounds = [
            {name: bench(options.program, *flags[name], *on_cpu).result for name in flags}
            for _ in range(options.repeats)
        ]

    print(f"{'Workload':<26}{'figure':<20}{'cpu':>10}{'spread':>8}{'sim':>10}{'error':>8}")
    worst = max(abs(compare(name, [results[name] for results in rounds], simulated[name])) for name in flags)
    if worst > TOLERANCE:
        sys.exit(f"a throughput is off by {worst:.1%}")


if __name__ == "__main__":
    main()
