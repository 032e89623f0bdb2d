#!/usr/bin/env python3
"""Compares `servelab bench` with vLLM's own scheduler on random cases, step for step.

    fuzz_schedules.py build/servelab --cases 500 --seed 0 --keep FOLDER

Run it in an environment with vllm==0.36.0 or 0.18.0. No GPU is needed. A case that differs is left in FOLDER with
vLLM's schedule, in the form of tests/data/vllm.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import vllm_schedule
from vllm_schedule import TOKENS_PER_HASH_ID, VERSION

MODELS = {"dense": "qwen2.5-7b", "hybrid": "qwen3.5-4b"}
SCHEDULER, POOL = {"0.18": ("vllm-v1", "vllm"), "0.36": ("vllm-0.36", "vllm-0.36")}[VERSION]


def random_requests(rng, longest_prompt, shares_prefixes):
    longest_output = rng.choice([1, 20, 60, 60, 150])
    longest_gap = rng.choice([0, 2, 8, 8, 20, 80])
    requests = []
    step = rng.choice([0, 0, 0, 3])
    for _ in range(rng.randint(1, 32)):
        length = rng.choice([1, longest_prompt, *(rng.randint(1, longest_prompt) for _ in range(10))])
        request = {"input_length": length, "output_length": rng.randint(1, longest_output)}
        request |= {"priority": rng.randint(-1, 2), "arrival_step": step}
        if shares_prefixes and rng.random() < 0.8:
            request["hash_ids"] = [rng.randrange(2) for _ in range(-(-length // TOKENS_PER_HASH_ID))]
        requests.append(request)
        step += rng.randint(0, longest_gap)
    return requests


def random_case(rng):
    layout = rng.choice(["dense", "hybrid"])
    caching = (layout == "dense" or VERSION != "0.18") and rng.random() < 0.65
    chunking = (layout == "hybrid" and caching) or rng.random() < 0.75
    longest_prompt = rng.choice([20, 70, 200, 1300])
    block_size = rng.choice([16, 16, 64, 528] if longest_prompt > 200 else [1, 4, 16, 16, 32])
    max_model_len = longest_prompt + rng.choice([1, 30, 200])
    requests = random_requests(rng, longest_prompt, caching)
    seats = rng.choice([1, 3, 8, 8, 16, 16])
    budget = rng.randint(longest_prompt // 12 + 1, longest_prompt) if chunking else max_model_len + rng.randrange(200)
    case = {
        "vllm": VERSION,
        "layout": layout,
        "block_size": block_size,
        "max_num_seqs": seats,
        "max_num_batched_tokens": max(budget, seats),
        "max_model_len": max_model_len,
        "enable_chunked_prefill": chunking,
        "enable_prefix_caching": caching,
        "policy": rng.choice(["fcfs", "priority"]),
        "async_scheduling": rng.random() < 0.6,
    }
    if chunking and VERSION != "0.18" and rng.random() < 0.2:
        case["long_prefill_token_threshold"] = rng.randint(longest_prompt // 12 + 1, longest_prompt)
    if rng.random() < 0.3:
        case["max_tokens"] = max(request["output_length"] for request in requests)
    least_blocks = max(vllm_schedule.least_blocks(case, request) for request in requests)
    return case | {"num_blocks": 1 + int(least_blocks * rng.choice([1, 1.2, 1.6, 2, 3, 6])), "requests": requests}


def json_lines(values):
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def our_steps(program, case):
    with tempfile.TemporaryDirectory() as folder:
        trace, log = Path(folder, "trace.jsonl"), Path(folder, "steps.jsonl")
        trace.write_text(json_lines({"timestamp": 1000 * r.get("arrival_step", 0)} | r for r in case["requests"]))
        command = [program, "bench", "--backend", "sim", "--device", "unit", "--pool-layout", POOL]
        command += ["--model", MODELS[case["layout"]], "--scheduler", SCHEDULER, "--scheduling-policy", case["policy"]]
        command += ["--max-tokens", str(case.get("max_tokens", "exact"))]
        command += ["--no-test-bottleneck", "--no-skip-idle-start"]
        command += ["--set", f"chunk={case.get('long_prefill_token_threshold', 0)}"]
        command += ["--async-scheduling"] if case["async_scheduling"] else []
        command += ["--cache", "lru" if case["enable_prefix_caching"] else "none", "--trace", trace, "--step-log", log]
        for key in ("num_blocks", "block_size", "max_num_seqs", "max_num_batched_tokens", "max_model_len"):
            command += ["--" + key.replace("_", "-"), str(case[key])]
        if not case["enable_chunked_prefill"]:
            command.append("--no-enable-chunked-prefill")
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode != 0:
            print(run.stderr, end="", file=sys.stderr)
            return None
        lines = map(json.loads, log.read_text().splitlines())
        return [{key: line[key] for key in ("step", "batch", "preempted")} for line in lines]


def keep(folder, name, case, steps):
    folder.mkdir(parents=True, exist_ok=True)
    settings = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in case.items() if key != "requests")
    requests = ",\n".join(f"  {json.dumps(request)}" for request in case["requests"])
    (folder / f"{name}.case.json").write_text(f'{{\n{settings} "requests": [\n{requests}\n ]\n}}\n')
    (folder / f"{name}.steps.jsonl").write_text(json_lines(steps))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; each next one counts on")
    parser.add_argument("--keep", type=Path, default=Path("build/differing-schedules"))
    arguments = parser.parse_args()

    tally = Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.cases):
        case = random_case(random.Random(seed))
        theirs = list(vllm_schedule.steps(case))
        same = our_steps(arguments.program, case) == theirs
        if not same:
            keep(arguments.keep, f"seed_{seed}", case, theirs)
            print(f"seed {seed} differs", flush=True)
        tally["same" if same else "different"] += 1
        tally["steps"] += len(theirs)
        tally["asynchronous"] += case["async_scheduling"]
        tally["hybrids that cache"] += case["layout"] == "hybrid" and case["enable_prefix_caching"]
        tally["cases that preempt"] += any(step["preempted"] for step in theirs)
    print(json.dumps(tally))
    sys.exit(1 if tally["different"] else 0)


if __name__ == "__main__":
    main()
