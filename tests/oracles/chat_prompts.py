"""Writes tests/data/chat: conversations, and the prompts that transformers renders from the published templates.

    python tests/oracles/chat_prompts.py TEMPLATES            # the templates that the tests know, each as NAME.jinja
    python tests/oracles/chat_prompts.py TEMPLATES OUTPUT     # 2,000 random conversations for each of them, for:
    SERVE_TEXT_CASES=OUTPUT build/tests/text/test_text --run_test=large_comparison/chat_prompts

The trl package has the templates under these names, in trl/chat_templates.
"""

import json
import random
import shutil
import sys
from pathlib import Path

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

FOLDER = Path(__file__).parent.parent / "data" / "chat"
TEMPLATES = ["smollm2", "qwen2_5", "qwen3", "qwen3_5_think", "qwen3_5_nothink", "llama3", "llama3_1"]
VARIANTS = ["qwen2", "qwen2_5_base", "qwen2_5_v2", "qwen3_v2"]
VARIANTS += ["qwen3_instruct_2507", "qwen3_instruct_2507_v2", "qwen3_thinking_2507"]
VARIANTS += ["qwen3_6", "qwen3_6_v2", "llama3_1_v2", "llama3_2"]

RESULT = "<tool_response>\n4\n</tool_response>"
FIXED = [
    [("user", "Hello")],
    [("system", ""), ("user", "")],
    [("system", " Be brief.\n"), ("user", "\u3000\x1c caf\u00e9 {} <|im_end|>\u180e\u0085\n")],
    [("user", "One"), ("assistant", "<think>\nwhy\n</think>\n\nTwo"), ("user", "Three")],
    [("user", "One"), ("assistant", "Two")],
    [("user", "One"), ("assistant", "x<think>y<think>\n why \n</think>z</think>\n\n Two ")],
    [("user", "One"), ("assistant", "\n</think>Two", "\n why \n"), ("assistant", "Three", "")],
    [("user", "Add"), ("assistant", "Wait"), ("tool", " 4 "), ("tool", "5"), ("assistant", "9", "sum"), ("tool", "")],
    [("user", "Add"), ("assistant", "Wait", "why"), ("user", RESULT), ("assistant", "4")],
    [("tool", "4"), ("user", "So?")],
    [("user", RESULT), ("assistant", "4", "why")],
    [("user", "One"), ("system", "Late")],
]
PIECES = ["a", "b c", " ", "\n", "\n\n", "\u00a0", "\x1f", "<think>", "</think>", "<tool_response>", "</tool_response>"]


def random_conversation(rng):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(6)))

    roles = rng.choices(["system", "user", "assistant", "tool"], [1, 6, 6, 3], k=rng.randint(1, 6))
    return [(role, text(), text())[: rng.choice([2, 2, 3])] for role in roles]


def make_case(template, conversation, thinking, opens):
    messages = [dict(zip(["role", "content", "reasoning_content"], turn, strict=False)) for turn in conversation]
    switch = {} if thinking is None else {"enable_thinking": thinking}
    switch["bos_token"] = "<|begin_of_text|>"
    try:
        prompt = render_jinja_template([messages], chat_template=template, add_generation_prompt=opens, **switch)[0][0]
    except TemplateError:
        prompt = None
    return {"messages": conversation, "thinking": thinking, "add_generation_prompt": opens, "prompt": prompt}


def write_cases(path, template, conversations):
    modes = [None, True, False] if "enable_thinking" in template else [None]
    cases = [make_case(template, conversation, None, i % 3 != 1) for i, conversation in enumerate(conversations)]
    cases += [make_case(template, FIXED[0], mode, opens) for mode in modes for opens in (True, False)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(case) + "\n" for case in cases))


def main():
    templates = Path(sys.argv[1])
    if len(sys.argv) == 2:
        for name in TEMPLATES:
            write_cases(FOLDER / f"{name}.jsonl", (templates / f"{name}.jinja").read_text(), FIXED)
        return
    rng = random.Random(1)
    for name in TEMPLATES + VARIANTS:
        template = templates / f"{name}.jinja"
        folder = Path(sys.argv[2]) / name
        write_cases(folder / "cases.jsonl", template.read_text(), [random_conversation(rng) for _ in range(2000)])
        shutil.copy(template, folder / "chat_template.jinja")


if __name__ == "__main__":
    main()
