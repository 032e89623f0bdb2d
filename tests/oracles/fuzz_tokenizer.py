"""Writes a large comparison with the `tokenizers` library, too slow and too big for every test run (about 500 MB).

python tests/oracles/fuzz_tokenizer.py QWEN_FOLDER OUTPUT
SERVE_TEXT_CASES=OUTPUT build/tests/text/test_text --run_test=large_comparison/token_ids
"""

import sys
import unicodedata
from pathlib import Path

from awkward_text import CODE_POINTS, FIXED, random_texts
from huggingface_hub import hf_hub_download
from tokenizer_ids import STYLES, SYMBOLS, assemble, rebuilt_qwen, small_tokenizer, smollm2, train_merges, write_cases
from tokenizers import Tokenizer


def revealing_tokenizer(style):
    """A letter or sign merges with any byte after it, and so do two tabs, so the ids show every word boundary."""
    merges = [("\u0109", "\u0109")] + [(left, right) for left in "a!" for right in SYMBOLS]
    return assemble(style, SYMBOLS + [left + right for left, right in merges], merges)


def every_code_point(place):
    for start in range(0, len(CODE_POINTS), 64):
        yield "".join(place(chr(c)) for c in CODE_POINTS[start : start + 64])


def among_classes(character):
    """Letters, marks, numbers, spaces and the rest each split differently here."""
    return f"a{character}!{character}\t\t{character}\n"


def among_marks(character):
    """Shows its combining class, and whether NFC puts it together again."""
    return f"\u0345{character}\u0334 {unicodedata.normalize('NFD', character)}\n"


def main():
    output = Path(sys.argv[2])

    def write(name, tokenizer, texts, decodings=0):
        (output / name).mkdir(parents=True, exist_ok=True)
        tokenizer.save(str(output / name / "tokenizer.json"))
        write_cases(output / name / "cases.jsonl", tokenizer, texts, decodings)

    texts = FIXED + random_texts(seed=3, count=100_000)
    merges = train_merges()
    for style in STYLES:
        write(style, small_tokenizer(style, merges), texts)
    gpt2 = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    write("gpt2", gpt2, texts, decodings=20_000)
    texts += every_code_point(lambda character: f" {character}")
    write("smollm2", smollm2(), texts, decodings=20_000)
    write("qwen3.5-rebuilt", rebuilt_qwen(Path(sys.argv[1])), texts, decodings=20_000)
    write("classes-qwen", revealing_tokenizer("qwen-style"), every_code_point(among_classes))
    write("classes-smollm", revealing_tokenizer("smollm-style"), every_code_point(among_classes))
    write("classes-categories", revealing_tokenizer("categories-style"), every_code_point(among_classes))
    write("nfc", revealing_tokenizer("qwen-style"), every_code_point(among_marks))


if __name__ == "__main__":
    main()
