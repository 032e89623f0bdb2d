"""Records what `servelab eval` should find on tests/data/tiny-qwen3.5, and writes the text for it.

transformers runs the model in float32. For a scheme of keys, values or states, it runs again with those rounded here:
by gguf's Q8_0 and Q4_0, by PyTorch's own types, or from the definitions in docs/quantization.md.
"""

import itertools
import json
from unittest import mock

import expected
import gguf
import stories
import torch
from tokenizers import Tokenizer
from transformers import AttentionInterface, AutoModelForCausalLM
from transformers.models.qwen3_5 import modeling_qwen3_5

FOLDER = expected.DATA / "tiny-qwen3.5"
WINDOWS, WINDOW, CONTEXT = 4, 128, 32


def by_gguf(kind):
    return lambda x: torch.from_numpy(gguf.dequantize(gguf.quantize(x.contiguous().numpy(), kind), kind))


def in_groups(rounding):
    """Applies `rounding` to each 32 of the last dimension."""
    return lambda x: rounding(x.unflatten(-1, (-1, 32))).flatten(-2)


def transposed(rounding):
    return lambda x: rounding(x.mT).mT


def two_bits(x):
    low = x.amin(-1, keepdim=True).half().float()
    step = ((x.amax(-1, keepdim=True) - low) / 3).half().float()
    return low + step * ((x - low) / step).nan_to_num().round().clamp(0, 3)


def rotated_int4(x):
    hadamard = torch.ones(1, 1)
    while len(hadamard) < 32:
        hadamard = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), hadamard)
    signs = torch.tensor([-1.0 if 0x6A09E667 >> i & 1 else 1.0 for i in range(32)])
    rotation = signs[:, None] * hadamard / 32**0.5
    return by_gguf(gguf.GGMLQuantizationType.Q4_0)(x @ rotation) @ rotation.T


def nearest_int8(x):
    """The scale is the least bf16 that is not below the largest magnitude over 127."""
    bits = (x.abs().amax(-1, keepdim=True) / 127).view(torch.int32)
    scale = ((bits + 0xFFFF) & ~0xFFFF).view(torch.float32)
    return scale * (x / scale).nan_to_num().round()


def attention_with(round_keys, round_values, window=None):
    """A query sees rounded tokens before its window, which moves on 32 tokens at a time, and bf16 ones within it."""

    def attention(module, query, key, value, mask, scaling, **_):
        key, value = (x.repeat_interleave(module.num_key_value_groups, 1) for x in (key, value))
        tokens = torch.arange(query.shape[2])
        early = torch.ones(len(tokens), len(tokens), dtype=torch.bool)
        if window:
            key, value = key.bfloat16().float(), value.bfloat16().float()
            early = tokens < ((tokens + 1 - window) // 32 * 32)[:, None]
        scores = torch.where(early, query @ round_keys(key).mT, query @ key.mT) * scaling
        weights = scores.masked_fill(tokens > tokens[:, None], -torch.inf).softmax(-1)
        return ((weights * early) @ round_values(value) + (weights * ~early) @ value).transpose(1, 2), None

    AttentionInterface.register("rounded", attention)
    return load(attn_implementation="rounded")


def state_with(rounding):
    """transformers' own recurrent rule, a token at a time."""

    def rule(query, key, value, g, beta, **_):
        outputs, state = [], None
        for q, k, v, decay, rate in zip(*(x.split(1, 1) for x in (query, key, value, g, beta)), strict=True):
            output, state = modeling_qwen3_5.torch_recurrent_gated_delta_rule(
                q, k, v, g=decay, beta=rate, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True
            )
            outputs.append(output)
            state = rounding(state)
        return torch.cat(outputs, 1), state

    model = load()

    def run(*arguments, **options):
        with mock.patch.object(modeling_qwen3_5, "torch_chunk_gated_delta_rule", rule):
            return model(*arguments, **options)

    return run


def load(**options):
    return AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32, **options)


def same(rounding):
    return lambda: attention_with(rounding, rounding)


# By the flags that follow `--quant`.
SCHEMES = {
    "fp32+kv-int8": same(by_gguf(gguf.GGMLQuantizationType.Q8_0)),
    "fp32+kv-int4": same(by_gguf(gguf.GGMLQuantizationType.Q4_0)),
    "fp32+kv-int4 --set of=values": lambda: attention_with(lambda x: x, by_gguf(gguf.GGMLQuantizationType.Q4_0)),
    "fp32+kv-fp8": same(lambda x: x.to(torch.float8_e4m3fn).float()),
    "fp32+kv-hadamard": same(in_groups(rotated_int4)),
    "fp32+kivi": lambda: attention_with(transposed(in_groups(two_bits)), in_groups(two_bits), window=32),
    "fp32+state-bf16": lambda: state_with(lambda x: x.bfloat16().float()),
    "fp32+state-int8 --set rounding=nearest": lambda: state_with(transposed(in_groups(nearest_int8))),
}


def log_probabilities(model, windows):
    return model(windows, use_cache=False).logits[:, CONTEXT - 1 : -1].double().log_softmax(-1)


def summary(windows, baseline, other):
    def losses(rows):
        return -rows.gather(-1, windows[:, CONTEXT:, None])[..., 0]

    def mean(name, values, exponential=False):
        value, error = values.mean(), values.mean(1).std() / WINDOWS**0.5
        value, error = (value.exp(), error * value.exp()) if exponential else (value, error)
        return {name: value.item(), f"{name}_se": error.item()}

    kl = torch.nn.functional.kl_div(other, baseline, log_target=True, reduction="none").sum(-1)
    return {
        **mean("perplexity", losses(other), True),
        **mean("baseline_perplexity", losses(baseline), True),
        **mean("perplexity_ratio", losses(other) - losses(baseline), True),
        **mean("kl", kl),
        **mean("top_agreement", (other.argmax(-1) == baseline.argmax(-1)).double()),
        "kl_median": kl.median().item(),
        "kl_max": kl.max().item(),
    }


@torch.no_grad()
def main():
    text = "\n".join(itertools.islice(stories.documents(2000), 110)) + "\n"
    (expected.DATA / "stories.txt").write_text(text)
    ids = torch.tensor(Tokenizer.from_file(str(FOLDER / "tokenizer.json")).encode(text).ids)
    available = len(ids) // WINDOW
    windows = ids[: available * WINDOW].view(-1, WINDOW)[[i * available // WINDOWS for i in range(WINDOWS)]]
    baseline = log_probabilities(load(), windows)
    other = summary(windows, baseline, log_probabilities(load(rms_norm_eps=0.001), windows))
    result = {"rms_norm_eps 0.001": other, "schemes": {}}
    for name, make in SCHEMES.items():
        figures = summary(windows, baseline, log_probabilities(make(), windows))
        result["schemes"][name] = {key: figures[key] for key in ("kl", "kl_median")}
    (expected.DATA / "expected" / "eval.json").write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
