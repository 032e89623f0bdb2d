"""What the reference's pages are made of."""

import re

Part = tuple[str, dict[str, str]]  # Its introduction, and its pages by name.


def prose(text: str) -> str:
    """One line of Markdown that shows `text` as it is, with its code spans."""
    pieces = " ".join(text.split()).split("`")
    if len(pieces) % 2 == 0:
        pieces = ["'".join(pieces)]
    pieces[::2] = [re.sub(r"([\\*_<>\[\]#|{}])", r"\\\1", piece) for piece in pieces[::2]]
    return re.sub(r"^([-+:])", r"\\\1", "`".join(pieces))


def entry(code: str, meaning: str) -> str:
    return f"\n`{' '.join(code.split())}`\n" + (f": {prose(meaning)}\n" if meaning.strip() else "")
