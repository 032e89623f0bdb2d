#!/usr/bin/env python3
"""Compares `servelab eval` on SmolLM2 with transformers, and with llama.cpp's roundings as the gguf package makes them.

    smollm2_quality.py build/servelab TEXT [WINDOWS WINDOW BACKEND]

Both sides score the same windows against the model in float32, with keys and values in float32. Every matrix is
rounded, the tied embedding too. gguf's weights run in transformers twice: on float32 activations, and on activations
rounded to Q8_0, which is what llama.cpp's CPU kernels multiply by and what our int8 activations correspond to.
The back end `reference` keeps its activations in float32, and so compares the weights alone.
"""

import json
import subprocess
import sys
from pathlib import Path

import expected
import gguf
import torch
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8_0, Q4_0 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0


def rounded(tensor, kind):
    return torch.from_numpy(gguf.dequantize(gguf.quantize(tensor.contiguous().numpy(), kind), kind))


def gguf_divergences(kind, rows_of, baseline):
    """The mean KL divergence of each window, without and with rounded activations."""
    model = expected.load(MODEL)
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.copy_(rounded(weight.detach(), kind))

    def divergences():
        pairs = zip(baseline, rows_of(model), strict=True)
        return torch.stack([(p.exp() * (p - q)).sum(-1).mean() for p, q in pairs])

    plain = divergences()
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0], Q8_0))
    return plain, divergences()


@torch.no_grad()
def main(servelab, text, windows="8", window="256", backend="cpu"):
    def evaluate(quant, baseline):
        flags = ["--model", MODEL, "--text", text, "--windows", windows, "--window", window, "--result-filename", "-"]
        command = [servelab, "eval", *flags, "--quant", quant, "--baseline", baseline, "--backend", backend]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    ours = evaluate("bf16", "none")
    ids = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(Path(text).read_text()).input_ids)
    cut = [ids[start : start + int(window)] for start in ours["text"]["starts"]]
    scored = int(window) - ours["text"]["context"]

    def rows_of(model):
        for tokens in cut:
            yield model(tokens[None, :-1], use_cache=False, logits_to_keep=scored).logits[0].double().log_softmax(-1)

    baseline = list(rows_of(expected.load(MODEL)))
    losses = [-rows.gather(-1, tokens[-scored:, None]) for rows, tokens in zip(baseline, cut, strict=True)]
    perplexity = torch.cat(losses).mean().exp().item()
    error = ours["perplexity"] / perplexity - 1
    print(f"perplexity: bf16 {ours['perplexity']:.4f}, transformers {perplexity:.4f}, {error:+.3%}", flush=True)

    for quant, kind in (("int8", Q8_0), ("int4", Q4_0)):
        result = evaluate(f"fp32+{quant}", "fp32")
        plain, with_activations = gguf_divergences(kind, rows_of, baseline)
        gap = torch.tensor(result["by_window"]["kl"]) - (with_activations if backend == "cpu" else plain)
        gap_error = gap.std() / len(gap) ** 0.5
        print(
            f"KL: {quant} {result['kl']:.5g}; {kind.name} {with_activations.mean():.5g} on Q8_0 activations and "
            f"{plain.mean():.5g} on float32; ours less its like {gap.mean():+.2g} +- {gap_error:.2g}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
