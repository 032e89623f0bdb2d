"""Writes tests/data/vllm/request_fields.json: the fields of vLLM's two kinds of request, with their defaults.

    python tests/oracles/request_fields.py FOLDER    # the folder `vllm` of version 0.36, as its wheel has it

It reads the source, so vLLM need not be installed.
"""

import ast
import json
import sys
from pathlib import Path


def default_of(value):
    if isinstance(value, ast.Call):
        value = next((word.value for word in value.keywords if word.arg == "default"), None)
    return value.value if isinstance(value, ast.Constant) else None


def fields(source, name):
    (request,) = (node for node in ast.parse(source.read_text()).body if getattr(node, "name", "") == name)
    members = (member for member in request.body if isinstance(member, ast.AnnAssign))
    return {member.target.id: default_of(member.value) for member in members if member.target.id[0] != "_"}


def main():
    folder = Path(sys.argv[1]) / "entrypoints" / "openai"
    found = {
        "completions": fields(folder / "completion" / "protocol.py", "CompletionRequest"),
        "chat": fields(folder / "chat_completion" / "protocol.py", "ChatCompletionRequest"),
    }
    (Path(__file__).parent.parent / "data" / "vllm" / "request_fields.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
