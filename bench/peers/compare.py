"""Times ServeLab, llama.cpp and ik_llama.cpp by turns, and prints the table of bench/README.md."""

import argparse
import dataclasses
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import engines
from engines import Case, Peer, ServeLab
from servers import EngineError

CASES = (
    Case("qwen3.5-4b", "int4", has_flood=True),
    Case("qwen3.5-4b", "int8"),
    Case("qwen3.5-4b", "bf16"),
    Case("qwen3.5-0.8b", "int4", prompt=8192, batches=(1,), decodes_after_prompt=True),
    Case("qwen3.5-0.8b", "int4", prompt=4096, batches=(1,), decodes_after_prompt=True, cache="kv-int8"),
    Case("qwen3.5-0.8b", "int4", prompt=4096, batches=(1,), decodes_after_prompt=True, cache="kv-int4"),
)

Readings = dict[str, list[float]]


def with_range(values: list[float], unit: float = 1) -> str:
    return f"{statistics.median(values) / unit:.1f} ({min(values) / unit:.1f} to {max(values) / unit:.1f})"


class Comparison:
    """Every reading of one case."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.ours: dict[str, Readings] = defaultdict(lambda: defaultdict(list))  # By work, then by quantity.
        self.theirs: dict[str, dict[tuple[str, str], list[float]]] = defaultdict(lambda: defaultdict(list))

    def time_ours(self, servelab: ServeLab, limits: Readings) -> None:
        readings = servelab.readings(self.case)
        for work, quantities in readings["work"].items():
            for quantity, values in quantities.items():
                self.ours[work][quantity] += values
        for limit, values in readings["limits"].items():
            limits[limit] += values

    def time_peer(self, peer: Peer, files: list[Path]) -> None:
        for file in files:
            for work, rate in peer.rates(self.case, file).items():
                self.theirs[work][peer.name, file.name].append(rate)

    def print_rows(self, peers: list[Peer]) -> None:
        for work, quantities in self.ours.items():
            rates = quantities["tokens_per_s"]
            theirs = self.theirs[work]
            best = [
                max((theirs[key] for key in theirs if key[0] == peer.name), key=statistics.median) for peer in peers
            ]
            ratio = statistics.median(rates) / max(map(statistics.median, best))
            shares = [
                f"{statistics.median(values):.0%} of {name}"
                for name, values in quantities.items()
                if values is not rates
            ]
            print_row(
                self.case.name, work, with_range(rates), *map(with_range, best), f"{ratio:.2f}", ", ".join(shares)
            )


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(servelab: ServeLab, peers: list[Peer], files: dict[Case, list[Path]], rounds: int) -> None:
    limits: Readings = defaultdict(list)
    heading = ["Model", "Work", "ServeLab, tokens/s", *(peer.name for peer in peers), "Ratio", "ServeLab's share"]
    print_row(*heading)
    print_row(*["---"] * len(heading))
    for case, weights in files.items():
        comparison = Comparison(case)
        for _ in range(rounds):
            comparison.time_ours(servelab, limits)
            for peer in peers:
                comparison.time_peer(peer, weights)
        comparison.print_rows(peers)
    print()
    for limit, values in limits.items():
        print(f"{limit}: {with_range(values, 1e9)} {'GB/s' if limit == 'bandwidth' else 'GOP/s'}")


def main() -> None:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, metavar="BUILD", help="the folder of a build for this processor")
    parser.add_argument("--ik-llama-cpp", type=Path, metavar="BUILD", help="the same")
    parser.add_argument(
        "--weights", type=Path, required=True, help="a folder with MODEL-SCHEME*.gguf; the fastest counts"
    )
    parser.add_argument("--build", type=Path, default=Path("build"), help="ServeLab's")
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--single", action="store_true", help="only the decoding of one sequence, the noisiest work")
    flags = parser.parse_args()

    servelab = ServeLab(flags.build, flags.threads)
    builds = ((engines.llama_cpp, flags.llama_cpp), (engines.ik_llama_cpp, flags.ik_llama_cpp))
    peers = [peer(build, flags.threads) for peer, build in builds if build]
    cases = [case for case in CASES if case.name in flags.cases]
    if flags.single:
        cases = [
            dataclasses.replace(case, prompt=0, batches=(1,), has_flood=False)
            for case in cases
            if not case.decodes_after_prompt
        ]
    files = {case: sorted(flags.weights.glob(f"{case.weights}*.gguf")) for case in cases}
    if not peers:
        parser.error("give --llama-cpp, --ik-llama-cpp or both")
    if min(flags.threads, flags.rounds) < 1:
        parser.error("--threads and --rounds are at least 1")
    for program in servelab.programs() + [program for peer in peers for program in peer.programs()]:
        if not program.is_file():
            parser.error(f"{program} has not been built")
    for case, weights in files.items():
        if not weights:
            parser.error(f"{flags.weights} has no {case.weights}*.gguf")
    try:
        compare(servelab, peers, files, flags.rounds)
    except EngineError as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()
