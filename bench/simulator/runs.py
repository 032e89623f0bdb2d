"""Runs `servelab` for the simulator's benchmarks, and measures the whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build" / "servelab"


@dataclass
class Run:
    output: str
    seconds: float  # By the wall clock, from the program's start to its exit.
    peak_bytes: int
    processor_seconds: float

    @property
    def result(self) -> dict[str, Any]:
        return dict(json.loads(self.output))


def run(program: Path, *arguments: object) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([program, *map(str, arguments)], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            sys.exit(errors.read().strip() or f"{program} ended with status {process.returncode}")
        return Run(output.read(), seconds, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)


def bench(program: Path, *flags: object) -> Run:
    """A run in which every request completes."""
    outcome = run(program, "bench", *flags, "--result-filename", "-")
    if outcome.result["failed"] > 0:
        sys.exit(f"{outcome.result['failed']} requests were refused")
    return outcome
