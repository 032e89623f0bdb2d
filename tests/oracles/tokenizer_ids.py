"""Writes tests/data/tokenizers: four small tokenizers trained here, and what the `tokenizers` library gives with
them, with SmolLM2's, and with one rebuilt from Qwen3.5's merges.

    python tests/oracles/tokenizer_ids.py QWEN_FOLDER    # holds merges.txt and tokenizer_config.4B-9B.json
"""

import json
import random
import sys
from pathlib import Path

from awkward_text import FIXED, random_texts
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

FOLDER = Path(__file__).parent.parent / "data" / "tokenizers"
STYLES = ["qwen-style", "smollm-style", "llama3-style", "categories-style"]
SYMBOLS = sorted(ByteLevel.alphabet())
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "qwen-style": r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
    "llama3-style": r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*",
    "categories-style": r"\p{Lu}*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|\d+| ?\p{P}+|[\p{S}\p{Lt}]+|\P{L}",
}


def assemble(style, tokens, merges):
    """A tokenizer with the steps of the named family. A token's id is its place in `tokens`."""
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=style == "llama3-style"))
    tokenizer.decoder = decoders.ByteLevel()
    if style == "smollm-style":
        tokenizer.pre_tokenizer = Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)])
    else:
        split = Split(Regex(f"{CONTRACTIONS}|{PATTERNS[style]}|{SPACES}"), "isolated")
        tokenizer.pre_tokenizer = Sequence([split, ByteLevel(add_prefix_space=False, use_regex=False)])
    if style == "qwen-style":
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def train_merges():
    """Trained with no splitting into words, so that merges span word boundaries and a wrong boundary shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=SYMBOLS, max_token_length=6, show_progress=False)
    tokenizer.train_from_iterator(FIXED, trainer)
    merges = [tuple(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
    # First of all, a letter or a sign joins the first byte of whatever follows it in the same word.
    first = [(left, lead) for left in "a!" for lead in "\u00e0\u00e1\u00ea\u00f0"]
    return first + [merge for merge in merges if merge not in first]


def small_tokenizer(style, merges):
    missing = {"\u0104", "\u0106", "\u00f1"} if style == "smollm-style" else set()  # the bytes 04, 06 and F1
    merges = [merge for merge in merges if not missing & set("".join(merge))]
    # " whole" is the result of no merge, so only ignore_merges reaches it.
    tokens = sorted((set(SYMBOLS) - missing) | {left + right for left, right in merges} | {"\u0120whole"})
    random.Random(1).shuffle(tokens)
    tokenizer = assemble(style, tokens, merges)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["<think>", "</think>", "<think>>"]])
    tokenizer.add_tokens([AddedToken(" caf\u00e9!", normalized=True)])
    if style == "llama3-style":
        bos = ("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))
        template = processors.TemplateProcessing(single="<|endoftext|> $A", special_tokens=[bos])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def smollm2():
    return Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))


def rebuilt_qwen(folder):
    """Splits text as Qwen3.5 does, but numbers tokens by rank, with fillers for the 201 that no merge makes."""
    merges = [tuple(line.split(" ")) for line in (folder / "merges.txt").read_text().splitlines()]
    fillers = [f"<filler{i}>" for i in range(201)]
    tokenizer = assemble("qwen-style", SYMBOLS + [left + right for left, right in merges] + fillers, merges)
    added = json.loads((folder / "tokenizer_config.4B-9B.json").read_text())["added_tokens_decoder"]
    tokenizer.add_tokens([AddedToken(**token) for token in added.values()])
    return tokenizer


def write_cases(path, tokenizer, texts, decodings):
    """One case a line: the ids of a text, or the text of some random ids."""
    rng = random.Random(2)
    with path.open("w") as file:
        for text in texts:
            ids = tokenizer.encode(text, add_special_tokens=False).ids
            print(json.dumps({"text": text, "ids": ids}, separators=(",", ":")), file=file)
        # Low ids are mostly single bytes, which make broken characters.
        pools = [range(300), range(tokenizer.get_vocab_size()), tokenizer.encode(FIXED[20]).ids]
        for _ in range(decodings):
            ids = [rng.choice(rng.choice(pools)) for _ in range(10)]
            kept, skipped = (tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True))
            print(json.dumps({"ids": ids, "decoded": kept, "skipping": skipped}, separators=(",", ":")), file=file)


def main():
    texts = FIXED + random_texts(seed=1, count=40)
    merges = train_merges()
    for style in STYLES:
        (FOLDER / style).mkdir(parents=True, exist_ok=True)
        path = str(FOLDER / style / "tokenizer.json")
        small_tokenizer(style, merges).save(path, pretty=False)
        write_cases(FOLDER / style / "cases.jsonl", Tokenizer.from_file(path), texts, decodings=20)
    write_cases(FOLDER / "smollm2.jsonl", smollm2(), texts, decodings=20)
    write_cases(FOLDER / "qwen3.5-rebuilt.jsonl", rebuilt_qwen(Path(sys.argv[1])), texts, decodings=20)


if __name__ == "__main__":
    main()
