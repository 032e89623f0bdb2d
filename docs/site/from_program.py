"""The reference of commands, policies and keys, from what the program prints."""

import re
import subprocess
from pathlib import Path

from from_headers import opening_comment
from markup import Part, entry, prose

KINDS = {
    "Schedulers": "scheduler",
    "Caches": "cache",
    "Quantization": "quant",
    "Drafters": "drafter",
    "Routers": "router",
    "Autoscalers": "autoscaler",
}


def sections(text: str) -> list[tuple[str, list[tuple[str, list[str]]]]]:
    """A heading starts in the first column, an item in the third, and what belongs to an item further in."""
    found: list[tuple[str, list[tuple[str, list[str]]]]] = []
    for line in filter(str.strip, text.splitlines()):
        if not line.startswith(" "):
            found.append((line.rstrip(":"), []))
        elif not line.startswith("   "):
            found[-1][1].append((line.strip(), []))
        else:
            found[-1][1][-1][1].append(line.strip())
    return found


def command_page(name: str, help_text: str) -> str:
    summary, usage, rest = help_text.split("\n", 2)
    page = f"# servelab {name}\n\n{prose(summary)}.\n\n`{usage.removeprefix('Usage: ')}`\n"
    for heading, flags in sections(rest):
        page += f"\n## {prose(heading)}\n"
        for line, more in flags:
            flag, _, meaning = line.partition("  ")
            page += entry(flag.replace(",--", ", --"), " ".join([meaning, *more]))
    return page


def class_comment(header: Path) -> str:
    """Of the class that is named as the file. It has the policy's paper, unless the header opens with that."""
    name = header.stem.replace("_", "_?")
    found = re.search(rf"((?:^///.*\n)+)(?:struct|class|using) {name}\b", header.read_text(), re.M | re.IGNORECASE)
    if found is None:
        raise LookupError(f"{header} has no class of that name with a /// comment")
    return found[1].replace("///", "")


def policies_page(heading: str, items: list[tuple[str, list[str]]]) -> str:
    kind = KINDS.get(heading.split()[0])
    page = f"# {prose(heading)}\n"
    for line, parameters in items:
        name, _, summary = line.partition("  ")
        if kind is None:
            page += entry(name, summary)
            continue
        header = Path("policies", kind, re.sub(r"[-.]", "_", name) + ".hpp")
        page += f"\n## {name}\n\n{prose(class_comment(header))} {prose(opening_comment(header))}\n"
        page += f"\nIts class is in [`<serve/{header}>`](../headers/{header.with_suffix('.md')}).\n"
        page += "".join(entry(*parameter.split(": ", 1)) for parameter in parameters)
    return page


def keys_page(title: str, text: str) -> str:
    about, _, rest = text.partition("\n\n")
    page = f"# {title}\n\n{prose(about)}\n"
    for heading, keys in sections(rest):
        page += f"\n## {prose(heading)}\n" + "".join(entry(key, " ".join(meaning)) for key, meaning in keys)
    return page


def program_pages(servelab: str) -> dict[str, Part]:
    def output(*arguments: str) -> str:
        return subprocess.check_output([servelab, *arguments], text=True)

    commands = re.findall(r"^  ([a-z-]+) ", output("--help"), re.MULTILINE)
    formats = re.findall(r"^(\S+) +(.*)", output("keys"), re.MULTILINE)
    return {
        "commands": (
            "# Commands and flags\n\nAs `servelab COMMAND --help` prints them. A default is in brackets.",
            {name: command_page(name, output(name, "--help")) for name in commands},
        ),
        "policies": (
            "# Policies and parameters\n\nAs `servelab list` prints them, with each policy's paper from its header.",
            {heading.split()[0].lower(): policies_page(heading, items) for heading, items in sections(output("list"))},
        ),
        "keys": (
            "# Keys and formats\n\nAs `servelab keys FORMAT` prints them.",
            {name: keys_page(title, output("keys", name)) for name, title in formats},
        ),
    }
