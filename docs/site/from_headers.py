"""The reference of the C++ interface, from Doxygen's reading of the public headers."""

import itertools
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from markup import Part, entry, prose

# The filter makes documentation of an indented `//` comment, which stands above a group of members.
DOXYFILE = r"""
INPUT = include/serve policies
RECURSIVE = YES
EXTRACT_ALL = YES
EXCLUDE_SYMBOLS = detail
INPUT_FILTER = "sed -E -e '/^ *\/\/ ----/s/.*//' -e 's|^  // |  /// |'"
MACRO_EXPANSION = YES
PREDEFINED = SERVE_HOST_DEVICE=
MARKDOWN_SUPPORT = YES
AUTOLINK_SUPPORT = NO
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
XML_PROGRAMLISTING = NO
QUIET = YES
WARN_IF_DOC_ERROR = NO
"""


def opening_comment(header: Path) -> str:
    lines = header.read_text().splitlines()[1:]  # After `#pragma once`.
    return " ".join(line[2:] for line in itertools.takewhile(lambda line: line.startswith("//"), lines))


def text_of(element: Element | None) -> str:
    if element is None:
        return ""
    inner = (element.text or "") + "".join(text_of(child) + (child.tail or "") for child in element)
    return {"computeroutput": f"`{inner}`", "ndash": "--", "para": f"{inner} "}.get(element.tag, inner)


def comment_of(element: Element) -> str:
    return text_of(element.find("briefdescription")) + text_of(element.find("detaileddescription"))


def template_of(element: Element) -> str:
    parameters = [
        f"{text_of(one.find('type'))} {one.findtext('declname', '')}".strip()
        for one in element.findall("templateparamlist/param")
    ]
    return f"template <{', '.join(parameters)}> " if parameters else ""


def tidied(code: str) -> str:
    """In the headers' own style."""
    return (
        re.sub(r" ([&*]+) ?", r"\1 ", code.replace("< ", "<").replace(" >", ">")).replace(" )", ")").replace(" ,", ",")
    )


def member_entry(member: Element) -> str:
    kind, name, own_type = member.get("kind"), member.findtext("name", ""), text_of(member.find("type"))
    if kind == "enum":
        values = [(value.findtext("name", ""), comment_of(value)) for value in member.findall("enumvalue")]
        meanings = "".join(f" `{value}`: {meaning}" for value, meaning in values if meaning.strip())
        return entry(
            f"enum class {name} {{ {', '.join(value for value, _ in values)} }}", comment_of(member) + meanings
        )
    if kind == "typedef":
        return entry(template_of(member) + tidied(f"using {name} = {own_type}"), comment_of(member))
    static = "static " if member.get("static") == "yes" else ""
    start = text_of(member.find("initializer"))
    ending = member.findtext("argsstring", "") + (f" {start}" if "\n" not in start else "")
    return entry(template_of(member) + tidied(f"{static}{own_type} {name}") + tidied(ending), comment_of(member))


def public_members(compound: Element) -> list[Element]:
    def is_for_users(member: Element) -> bool:
        declaration = text_of(member.find("type")) + member.findtext("argsstring", "")
        is_plumbing = "detail::" in declaration and member.get("kind") != "typedef"
        return member.get("prot") == "public" and not is_plumbing and not member.findtext("name", "").startswith("~")

    return sorted(filter(is_for_users, compound.iter("memberdef")), key=lambda member: place_of(member)[1])


def place_of(element: Element) -> tuple[str, int]:
    location = element.find("location")
    return ("", 0) if location is None else (location.attrib["file"], int(location.get("line", 0)))


def descriptions(compound: Element) -> Iterator[tuple[str, int, str]]:
    """Each is a header, a line in it, and Markdown."""
    kind, name = compound.get("kind"), compound.findtext("compoundname", "").removeprefix("serve::")
    if "detail" in name.split("::") or compound.get("prot", "public") != "public":
        return
    if kind == "namespace":
        scope = "" if name == "serve" else f"{name}::"
        for member in public_members(compound):
            yield *place_of(member), f"\n## {prose(scope + member.findtext('name', ''))}\n{member_entry(member)}"
    elif kind == "concept":
        code = f"\n```cpp\n{text_of(compound.find('initializer'))}\n```\n"
        yield *place_of(compound), f"\n## {prose(name)}\n\n{prose(comment_of(compound))}\n{code}"
    elif kind in ("class", "struct"):
        bases = [text_of(base).removeprefix("serve::") for base in compound.findall("basecompoundref")]
        head = template_of(compound) + tidied(f"{kind} {name}" + (f" : {', '.join(bases)}" if bases else ""))
        members = "".join(map(member_entry, public_members(compound)))
        yield *place_of(compound), f"\n## {prose(name)}\n{entry(head, comment_of(compound))}{members}"


def header_pages() -> Part:
    by_header: dict[str, list[tuple[int, str]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["doxygen", "-"], input=f'{DOXYFILE}OUTPUT_DIRECTORY = "{folder}"\n', text=True, check=True)
        for file in Path(folder, "xml").glob("*.xml"):
            for compound in ElementTree.parse(file).iter("compounddef"):
                for header, line, text in descriptions(compound):
                    by_header[header].append((line, text))
    pages = {}
    for header in sorted(by_header):
        name = header.removeprefix("include/serve/")
        title = f"# `<serve/{name}>`\n\n{prose(opening_comment(Path(header)))}\n"
        pages[name.removesuffix(".hpp")] = title + "".join(text for _, text in sorted(by_header[header]))
    return (
        "# The C++ interface\n\nEvery public class, member and event, by header. All are in the namespace `serve`.",
        pages,
    )
