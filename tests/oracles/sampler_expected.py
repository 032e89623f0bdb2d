"""Records the distributions that transformers' logits warpers leave, applied in vLLM's order."""

import json

import expected
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

SETTINGS = [
    {"temperature": 1.0},
    {"temperature": 0.4},
    {"temperature": 2.5, "top_k": 7},
    {"temperature": 1.0, "top_k": 1},
    {"temperature": 1.0, "top_p": 0.9},
    {"temperature": 0.5, "top_p": 0.9},
    {"temperature": 3.0, "top_p": 0.3},
    {"temperature": 1.0, "min_p": 0.1},
    {"temperature": 2.0, "min_p": 0.1},
    {"temperature": 2.0, "top_k": 6, "top_p": 0.7},
    {"temperature": 2.0, "min_p": 0.3, "top_p": 0.7},
    {"temperature": 0.7, "min_p": 0.01, "top_k": 20, "top_p": 0.8},
    {"temperature": 1.0, "repetition_penalty": 3.0},
]
SEEN = list(range(0, 37, 2))
WARPERS = {
    "repetition_penalty": RepetitionPenaltyLogitsProcessor,
    "temperature": TemperatureLogitsWarper,
    "min_p": MinPLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
}


def probabilities(logits, settings):
    scores = torch.tensor([logits])
    for name, warper in WARPERS.items():
        if name in settings:
            scores = warper(settings[name])(torch.tensor([SEEN]), scores)
    return [float(f"{probability:.5g}") for probability in scores.softmax(-1)[0].tolist()]


def main():
    logits = [round(logit, 3) for logit in (1.5 * torch.randn(37, generator=torch.manual_seed(0))).tolist()]
    cases = [settings | {"probabilities": probabilities(logits, settings)} for settings in SETTINGS]
    text = json.dumps({"logits": logits, "seen": SEEN, "cases": cases}, separators=(",", ":"))
    (expected.DATA / "expected" / "sampler.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
