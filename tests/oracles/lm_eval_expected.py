#!/usr/bin/env python3
"""Has lm-evaluation-harness score a small task on SmolLM2 twice, through transformers and through `servelab serve`.

Usage: lm_eval_expected.py build/servelab

Fails if the two differ. Records the log-likelihoods from transformers, with which the server's tests compare.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import lm_eval
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUTPUT = Path(__file__).resolve().parent.parent / "data" / "expected" / "lm_eval.json"
TOLERANCE = 1e-3
# The first choice is the right one.
QUESTIONS = [
    ("The capital of France is", ["Paris", "Lyon", "a small fish"]),
    ("Water freezes at zero degrees", ["Celsius", "Fahrenheit", "north"]),
    ("Monday, Tuesday, Wednesday,", ["Thursday", "Sunday", "October"]),
    ("Seventeen times three is", ["fifty-one", "twenty", "forty-two"]),
    ("Zoë ordered a café au", ["lait", "vin rouge", "日本"]),
    ("A cache that is full must", ["evict an entry", "grow feathers", "be full"]),
    ("The largest planet of the solar system is", ["Jupiter", "Mars", "the Moon"]),
    ("The opposite of the opposite of cold is", ["cold", "hot", "blue"]),
]


def tasks(folder):
    data = folder / "questions.jsonl"
    data.write_text("".join(json.dumps({"text": text, "choices": choices}) + "\n" for text, choices in QUESTIONS))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "doc_to_text": "text",
    }
    choose = {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0}
    write = {"task": "write", "output_type": "generate_until", "doc_to_target": "{{choices[0]}}"}
    write["generation_kwargs"] = {"until": [".", ",", "\n"], "max_gen_toks": 12, "do_sample": False}
    return [
        common | choose | {"metric_list": [{"metric": "acc"}]},
        common | write | {"metric_list": [{"metric": "exact_match", "regexes_to_ignore": ["^ "]}]},
    ]


def evaluate(model, arguments):
    with tempfile.TemporaryDirectory() as folder:
        run = lm_eval.simple_evaluate(model, arguments, tasks=tasks(Path(folder)), batch_size=8, device="cpu")
    scores = [
        (request, response[0])
        for sample in run["samples"]["choose"]
        for request, response in zip(sample["arguments"], sample["resps"], strict=True)
    ]
    print(model, run["results"])
    return scores, [sample["resps"][0][0] for sample in run["samples"]["write"]]


def main():
    expected, expected_texts = evaluate("hf", f"pretrained={MODEL},dtype=float32")
    command = [sys.argv[1], "serve", MODEL, "--quant", "fp32", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[1] for line in server.stderr if (found := re.search(r" at (http://\S+)", line)))
            served, texts = evaluate("local-completions", f"model={MODEL},base_url={address}/v1/completions")
        finally:
            server.terminate()

    pairs = [(ours, theirs) for (_, ours), (_, theirs) in zip(served, expected, strict=True)]
    gap = max(abs(ours[0] - theirs[0]) for ours, theirs in pairs)
    print(f"{len(pairs)} log-likelihoods differ by at most {gap:.1e}")
    assert gap < TOLERANCE and all(ours[1] == theirs[1] for ours, theirs in pairs)
    assert texts == expected_texts, (texts, expected_texts)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    lines = []
    for (context, continuation), (loglikelihood, greedy) in expected:
        head, whole = tokenizer.encode(context), tokenizer.encode(context + continuation)
        case = {"context": head, "continuation": whole[len(head) :], "loglikelihood": loglikelihood, "greedy": greedy}
        lines.append(json.dumps(case))
    OUTPUT.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
