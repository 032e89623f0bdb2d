"""Writes tests/data/tokenizers/qwen3.5-resaved.json: what transformers makes of a Qwen3.5 that has Qwen2's pattern.

python tests/oracles/resaved_qwen.py QWEN_FOLDER    # as for tokenizer_ids.py, with config.4B.json too
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tokenizer_ids import FOLDER, rebuilt_qwen
from transformers import AutoTokenizer
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

TEXTS = ["नमस्ते, आज मौसम बहुत अच्छा है।", "สวัสดีครับ วันนี้อากาศดีมาก"]


def main():
    qwen = Path(sys.argv[1])
    file = json.loads(rebuilt_qwen(qwen).to_str())
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = PRETOKENIZE_REGEX
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(json.dumps(file))
        shutil.copy(qwen / "config.4B.json", Path(folder, "config.json"))
        shutil.copy(qwen / "tokenizer_config.4B-9B.json", Path(folder, "tokenizer_config.json"))
        tokenizer = AutoTokenizer.from_pretrained(folder)
    found = {"pattern": PRETOKENIZE_REGEX, "ids": {text: tokenizer.encode(text) for text in TEXTS}}
    (FOLDER / "qwen3.5-resaved.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
