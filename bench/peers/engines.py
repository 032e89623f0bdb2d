"""How each engine is timed once. Every function gives tokens a second by the name of the work."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import FLOOD, EngineError, flood

Rates = dict[str, float]


# The peers take their memory from malloc, which has huge pages only if asked.
ENVIRONMENT = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
PEER_CACHES = {"kv-int8": "q8_0", "kv-int4": "q4_0"}


@dataclass(frozen=True)
class Case:
    """The work on one model in one scheme."""

    model: str
    scheme: str
    prompt: int = 256
    batches: tuple[int, ...] = (1, 4, 16, 32)
    decodes_after_prompt: bool = False  # Otherwise after a few tokens.
    has_flood: bool = False
    cache: str = ""  # One of PEER_CACHES, or else 16-bit floats.

    @property
    def weights(self) -> str:
        return f"{self.model}-{self.scheme}"

    @property
    def name(self) -> str:
        return f"{self.weights}+{self.cache}" if self.cache else self.weights


def words(*command: object) -> list[str]:
    return [str(word.absolute() if isinstance(word, Path) else word) for word in command]


def run(program: Path, *flags: object) -> subprocess.CompletedProcess[str]:
    command = words(program, *flags)
    with tempfile.TemporaryDirectory() as folder:  # One of them leaves a log where it runs.
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=ENVIRONMENT, cwd=folder, check=False
        )
    if done.returncode != 0:
        cause = "\n".join(done.stderr.splitlines()[-5:])
        raise EngineError(f"{' '.join(command)} ended with {done.returncode}:\n{cause}")
    return done


@dataclass(frozen=True)
class ServeLab:
    build: Path
    threads: int

    def programs(self) -> list[Path]:
        return [self.build / "bench/bench_kernels", self.build / "servelab"]

    def readings(self, case: Case) -> dict[str, Any]:
        """As `bench_kernels --json` gives them, with the limits that it probed between the bursts."""
        kernels, servelab = self.programs()
        engine = ["--model", case.model, "--quant", case.scheme, "--threads", self.threads]
        work = ["--prefill", case.prompt, "--decode", ",".join(map(str, case.batches))]
        work += ["--context", case.prompt] if case.decodes_after_prompt else []
        work += ["--kv", case.cache] if case.cache else []
        readings: dict[str, Any] = json.loads(run(kernels, *engine, *work, "--rounds", 1, "--json").stdout)
        if case.has_flood:
            readings["work"][FLOOD] = {"tokens_per_s": [flood(words(servelab, "serve", *engine), ENVIRONMENT)]}
        return readings


@dataclass(frozen=True)
class Peer:
    name: str
    build: Path
    threads: int
    alone_flags: tuple[str, ...]  # For llama-bench.
    batch_flags: tuple[str, ...]  # For llama-batched-bench and llama-server.
    slots: int  # The requests that its server runs at once.
    small_steps: tuple[str, ...] = ()  # What that needs to decode many sequences.

    def programs(self) -> list[Path]:
        return [self.build / "bin" / name for name in ("llama-bench", "llama-batched-bench", "llama-server")]

    def rates(self, case: Case, weights: Path) -> Rates:
        if case.decodes_after_prompt:
            cache = ["-ctk", PEER_CACHES[case.cache], "-ctv", PEER_CACHES[case.cache]] if case.cache else []
            prefill, decode = self._batched(weights, case.prompt, 32, (1,), *cache)[1]
            return {f"prefill of {case.prompt}": prefill, "decode of 1": decode}
        rates = self._alone(weights, case.prompt)
        for batch, (_, decode) in self._batched(weights, 1, 4, case.batches[1:], *self.small_steps).items():
            rates[f"decode of {batch}"] = decode
        if case.has_flood:
            # No prompt comes twice, so it is spared the saving of any.
            room = ["-np", self.slots, "-c", 512 * self.slots, "--cache-ram", 0, "--ctx-checkpoints", 0]
            server = words(self.programs()[2], "-m", weights, "-t", self.threads, *room, *self.batch_flags)
            rates[FLOOD] = flood(server, ENVIRONMENT)
        return rates

    def _alone(self, weights: Path, prompt: int) -> Rates:
        flags = ["-m", weights, "-t", self.threads, "-p", prompt, "-n", 8, "-r", 1, "-o", "json", *self.alone_flags]
        output = run(self.programs()[0], *flags).stdout
        rows = json.loads(output[output.index("[") : output.rindex("]") + 1])
        return {f"prefill of {prompt}" if row["n_prompt"] else "decode of 1": row["avg_ts"] for row in rows}

    def _batched(
        self, weights: Path, prompt: int, steps: int, batches: tuple[int, ...], *more: str
    ) -> dict[int, tuple[float, float]]:
        """The rates of prefill and of decoding, by the number of sequences."""
        if not batches:
            return {}
        work = ["-npp", prompt, "-ntg", steps, "-npl", ",".join(map(str, batches))]
        room = ["-c", max(batches) * (prompt + 256)]
        done = run(self.programs()[1], "-m", weights, "-t", self.threads, *work, *room, *self.batch_flags, *more)
        output = done.stdout + done.stderr  # One peer prints its table as a log.
        # Its table's columns: PP, TG, B, N_KV, T_PP, S_PP, T_TG, S_TG, T, S.
        rows = [line.strip("| ").split("|") for line in output.splitlines() if line.startswith("|")]
        rates = {int(row[2]): (float(row[5]), float(row[7])) for row in rows if row[0].strip().isdigit()}
        if set(rates) != set(batches):
            raise EngineError(f"{self.programs()[1]} timed the batches {sorted(rates)}, and not {list(batches)}")
        return rates


def llama_cpp(build: Path, threads: int) -> Peer:
    flags = ("-fa", "on", "-lm", "none")
    return Peer("llama.cpp", build, threads, flags, flags, 16)


def ik_llama_cpp(build: Path, threads: int) -> Peer:
    # It aborts at 16 sequences unless its steps are cut. Its server reads several prompts a token at a time, and
    # is fastest with one.
    return Peer("ik_llama.cpp", build, threads, ("-fa", "1", "-rtr", "1"), ("-fa", "on", "-rtr"), 1, ("-ub", "8"))
