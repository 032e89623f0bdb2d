"""Times transformers on the GPU at the work of bench_gpu, on the Qwen3.5-4B shape with random bf16 weights."""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

CONTEXT = 256
SHAPE = {
    "vocab_size": 248320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "tie_word_embeddings": True,
}


class Peer:
    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        self.transformers = importlib.import_module("transformers")
        self.torch.set_grad_enabled(False)
        with self.torch.device("cuda"):
            config = self.transformers.Qwen3_5TextConfig(**SHAPE)
            self.model = self.transformers.AutoModelForCausalLM.from_config(config, dtype=self.torch.bfloat16).eval()

    def step(self, sequences: int, tokens: int, cache: Any = None) -> Any:
        ids = self.torch.randint(SHAPE["vocab_size"], (sequences, tokens), device="cuda")
        output = self.model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        output.logits.argmax(-1).tolist()
        return output.past_key_values

    def time_prefill(self, tokens: int) -> None:
        report(f"prefill {tokens}", tokens, lambda: self.step(1, tokens))

    def time_decode(self, sequences: int) -> None:
        cache = self.step(sequences, CONTEXT)
        report(f"decode {sequences}", sequences, lambda: self.step(sequences, 1, cache))


def report(work: str, tokens: int, step: Callable[[], Any]) -> None:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    median = statistics.median(times[1:])
    print(f"{'bf16':<20}{'eager':<11}{work:<14}{1e3 * median:>9.3f}{'':>8}{tokens / median:>10.0f}", flush=True)


def main() -> None:
    if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
        print("transformers is not installed, so it is not timed")
        sys.exit()
    peer = Peer()
    kernels = "with" if importlib.util.find_spec("fla") else "without"
    print(f"transformers {peer.transformers.__version__}, {kernels} flash-linear-attention")
    for tokens in (256, 2048):
        peer.time_prefill(tokens)
    for sequences in (1, 16, 64, 256):
        try:
            peer.time_decode(sequences)
        except peer.torch.OutOfMemoryError:
            print(f"decode {sequences} does not fit")


if __name__ == "__main__":
    main()
