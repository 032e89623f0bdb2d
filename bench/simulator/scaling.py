#!/usr/bin/env python3
"""How a simulated run's cost grows, for every policy that `servelab list` shows.

Each case is run at one size and at ten times that: of the queue, the running requests, the tenants or the prefix tree.
The time is the process's own on the processor, less that of a run of one request. It fails if any case takes over
15 times as long.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from runs import PROGRAM, bench, run

MOST_GROWTH = 15
BEYOND_DOUBT = 12  # A case that grows by less needs no second round.

COMMON = "--backend sim --device h100-imagined --no-test-bottleneck --range-ratio 0.5"
LABELS = "--tenants 8 --priorities 8 --slo-tier ttft-ms=2000,tpot-ms=100"
PREFIXES = "--prefix-len 64 --input-len 64"
DENSE = "--model llama-3.1-8b"
TIER_POLICIES = (
    "write-through",
    "write-back",
    "selective",
    "swap-only",
    "vllm-offload",
    "cached-attention",
    "resumable",
)
NEEDS = {"sjf": "--length-hints 0.5", "smartspec": "--drafter ngram --acceptance 0.6,0.4,0.2"}


def queue(size: int) -> str:
    count = 10_000 * size
    return (
        f"{LABELS} {PREFIXES} --prefix-groups {count // 20} --output-len 32 --num-prompts {count} --cache-memory 4GiB"
    )


def running(size: int) -> str:
    seats = 500 * size
    limits = f"--max-num-seqs {seats} --max-num-batched-tokens {seats * 128}"
    return f"{LABELS} {limits} --input-len 64 --output-len 64 --num-prompts {10 * seats} --cache-memory {seats * 32}MiB"


def preempting(size: int) -> str:
    """As many running, in a pool that they outgrow."""
    return f"{running(size)} --cache-memory {500 * size * 10}MiB"


def tenants(size: int) -> str:
    count = 10_000 * size
    return f"--tenants {count} --input-len 64 --output-len 32 --num-prompts {count}"


def tree(size: int, page_mib: int) -> str:
    """Chats of three turns, in a pool that holds about a tenth of them."""
    count = 3000 * size
    load = f"{PREFIXES} --prefix-groups {count // 10} --output-len 4 --turns 3 --think-seconds {size} --request-rate 50"
    return f"{load} --num-prompts {count} --cache-memory {count * page_mib}MiB"


def tiers(size: int, page_mib: int) -> str:
    """The same tree, with as much again on the host and twice that on the disk."""
    pool = 3000 * size * page_mib
    return f"{tree(size, page_mib)} --host-memory {pool}MiB --disk-memory {2 * pool}MiB"


@dataclass
class Case:
    policy: str
    axis: str
    flags: Callable[[int], str]


def policies(program: Path) -> dict[str, list[str]]:
    """The names under each heading of `servelab list`."""
    names: dict[str, list[str]] = {}
    for section in run(program, "list").output.split("\n\n"):
        heading, *lines = section.splitlines()
        names[heading.split()[0].lower()] = [line.split()[0] for line in lines if not line.startswith("   ")]
    return names


def cases(program: Path) -> Iterator[Case]:
    def case(policy: str, axis: str, choice: str, load: Callable[[int], str]) -> Case:
        return Case(policy, axis, lambda size: f"{choice} {load(size)}")

    names = policies(program)
    schedulers = {name: f"--scheduler {name} {NEEDS.get(name, '')}" for name in names["schedulers"]}
    schedulers |= {f"sglang, {order}": f"--scheduler sglang --set order={order}" for order in ("fcfs", "dfs-weight")}
    for name, choice in schedulers.items():
        for load in (queue, running, preempting, tenants):
            yield case(name, load.__name__, f"{choice} {DENSE}", load)
        yield case(name, "tree", f"{choice} {DENSE}", lambda size: tree(size, 4))

    listing = run(program, "list").output
    for name in names["caches"]:
        choice = f"--cache {name}"
        if f" {name}.budget" in listing:
            choice = f"--cache lru+{name} --set {name}.budget=80 --set {name}.interval=16"
        elif name in ("prompt-end", "branch-point", "every-block", "chat-turn"):
            choice = f"--cache lru+{name}"
        elif name in TIER_POLICIES:
            yield case(name, "tiers", f"--cache {name} {DENSE}", lambda size: tiers(size, 4))
            yield case(name, "hybrid tiers", f"--cache {name}", lambda size: tiers(size, 16))
            continue
        yield case(name, "queue", f"{choice} {DENSE}", queue)
        yield case(name, "tree", f"{choice} {DENSE}", lambda size: tree(size, 4))
        yield case(name, "hybrid tree", choice, lambda size: tree(size, 16))
        yield case(name, "vllm tree", f"{choice} {DENSE} --pool-layout vllm", lambda size: tree(size, 4))
    for name in names["quantization"]:
        yield case(name, "queue", f"--quant {name}", queue)
    for name in names["drafters"]:
        yield case(
            name,
            "running",
            f"--drafter {name} --acceptance 0.6,0.4,0.2",
            lambda size: f"{running(size)} --cache-memory 1TiB",
        )


def seconds(program: Path, flags: str, runs: int = 1) -> float:
    return mean(bench(program, *COMMON.split(), *flags.split()).processor_seconds for _ in range(runs))


def measure(program: Path, case: Case, start_up: float) -> tuple[float, float]:
    """A short run can slip between two spells of noise and a long one cannot, so both sizes get as much time: the
    small one runs five times before the large one and five times after it."""
    before = seconds(program, case.flags(1), 5)
    large = seconds(program, case.flags(10))
    after = seconds(program, case.flags(1), 5)
    return (before + after) / 2 - start_up, large - start_up


def growth(times: tuple[float, float]) -> float:
    return times[1] / times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="*", help="policies or axes; by default all")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--repeats", type=int, default=5, help="rounds of a case in doubt; the median counts")
    options = parser.parse_args()

    start_up = seconds(options.program, "--num-prompts 1", 20)
    print(f"{'Policy':<26}{'ten times the':<14}{'s':>8}{'s':>8}{'growth':>8}")
    worst = 0.0
    for case in cases(options.program):
        if options.only and not {case.policy, case.axis} & set(options.only):
            continue
        rounds = [measure(options.program, case, start_up)]
        if growth(rounds[0]) > BEYOND_DOUBT:
            rounds += [measure(options.program, case, start_up) for _ in range(options.repeats - 1)]
        small, large = sorted(rounds, key=growth)[len(rounds) // 2]
        worst = max(worst, large / small)
        print(f"{case.policy:<26}{case.axis:<14}{small:>8.3f}{large:>8.3f}{large / small:>8.1f}", flush=True)

    one, many = (
        f"--num-prompts 20000 --request-rate 20 --input-len 256 --tenants {n} --priorities {n}" for n in (1, 64)
    )
    ratio = median(seconds(options.program, many) / seconds(options.program, one) for _ in range(options.repeats))
    print(f"64 tenants and 64 priorities take {ratio:.2f} times as long as one of each.")
    print(f"The most growth is {worst:.1f}.")
    sys.exit(0 if worst <= MOST_GROWTH else 1)


if __name__ == "__main__":
    main()
