#!/usr/bin/env python3
"""Time and memory of simulating 1,000 agents' sessions over a host tier, and of ten times as many.

A session has 45 turns, whose prompts grow from 20,000 tokens to 180,000. It fails beyond 30 s or 2 GiB for the
thousand, or if ten times as many take over 15 times either.
"""

import argparse
import sys
from pathlib import Path

from runs import PROGRAM, bench

LOAD = (
    "--backend sim --device h100 --no-test-bottleneck --host-memory 512GiB --request-rate 0.04 --turns 45 "
    "--input-len 20000 --turn-len 3400 --output-len 216 --tool-seconds 9 --delay-spread 2"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    options, flags = parser.parse_known_args()
    small, large = (bench(options.program, *LOAD.split(), *flags, "--num-prompts", count) for count in (1000, 10_000))
    for run in (small, large):
        result = run.result
        print(
            f"{result['jobs']} sessions, {result['total_input_tokens'] / result['completed']:.0f} tokens a prompt: "
            f"{run.processor_seconds:.1f} s on the processor, {run.peak_bytes / 2**20:.0f} MiB"
        )
    growth = max(large.processor_seconds / small.processor_seconds, large.peak_bytes / small.peak_bytes)
    sys.exit(0 if small.processor_seconds < 30 and small.peak_bytes < 2 * 2**30 and growth <= 15 else 1)


if __name__ == "__main__":
    main()
