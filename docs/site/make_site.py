"""Builds the manual and its reference as a site, and fails on a broken link or on a flag that does not exist.

Usage: make_site.py SERVELAB FOLDER   from the root of the checkout. The pages' sources are left in FOLDER-source.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from from_headers import header_pages
from from_program import program_pages

MANUAL = {
    "Start": ["docs/tutorial"],
    "Write a policy": [
        f"docs/{page}"
        for page in ("policies", "schedulers", "caches", "kv-eviction", "quantization", "speculation", "fleets")
    ],
    "Run experiments": [f"docs/{page}" for page in ("experiments", "workloads", "models", "studies")],
    "Trust the numbers": ["docs/validation", "docs/simulator", "results"],
    "How it works": ["docs/architecture", "kernels/README", "kernels/cuda/README"],
    "Reference": [f"reference/{part}/index" for part in ("commands", "policies", "keys", "headers")],
    "Contribute": ["CONTRIBUTING", "CHANGELOG", "tests/README", "tests/oracles/README", "tests/data/vllm/README"],
}
SOURCES = (
    "*.md docs/*.md bench/**/*.md bench/studies/*/figures/*.svg kernels/**/README.md tests/README.md "
    "tests/oracles/README.md tests/data/vllm/README.md LICENSE CITATION.cff environment.yml"
)
FLAGS_OF_OTHER_PROGRAMS = {"--build", "--install", "--prefix", "--target"}


def toctree(entries: list[str], options: str = ":maxdepth: 1\n") -> str:
    return "\n```{toctree}\n" + options + "\n" + "".join(f"{entry}\n" for entry in entries) + "```\n"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def copy_pages(source: Path) -> None:
    for file in (file for pattern in SOURCES.split() for file in Path().glob(pattern)):
        write(source / file, file.read_text())
    write(source / "conf.py", Path(__file__).with_name("conf.py").read_text())
    write(source / "static/wide.css", Path(__file__).with_name("wide.css").read_text())
    studies = sorted(str(page.with_suffix("")) for page in Path("bench/studies").glob("*/*.md"))
    write(source / "results.md", "# Results\n" + toctree(["bench/README", "bench/simulator/README", *studies]))
    # The README is the front page.
    contents = "".join(toctree(pages, f":hidden:\n:caption: {caption}\n") for caption, pages in MANUAL.items())
    write(source / "index.md", (source / "README.md").read_text() + contents)
    (source / "README.md").unlink()
    for page in (source / "docs").glob("*.md"):
        page.write_text(page.read_text().replace("](../README.md", "](../index.md"))


def write_part(folder: Path, introduction: str, pages: dict[str, str]) -> None:
    write(folder / "index.md", introduction + "\n" + toctree(list(pages)))
    for name, text in pages.items():
        write(folder / f"{name}.md", text)


def unknown_flags(help_texts: str) -> list[str]:
    flag = re.compile(r"(?<![\w-])--[a-z][a-z-]*[a-z]")
    known = set(flag.findall(help_texts)) | FLAGS_OF_OTHER_PROGRAMS
    pages = [Path("README.md"), *Path("docs").glob("*.md")]
    return [f"{page} names {name}" for page in pages for name in sorted(set(flag.findall(page.read_text())) - known)]


def main() -> None:
    servelab, site = sys.argv[1:]
    source = Path(f"{site}-source")
    for folder in (Path(site), source):
        shutil.rmtree(folder, ignore_errors=True)
    copy_pages(source)
    parts = program_pages(servelab) | {"headers": header_pages()}
    for name, (introduction, pages) in parts.items():
        write_part(source / "reference" / name, introduction, pages)
    if faults := unknown_flags("".join(parts["commands"][1].values())):
        sys.exit("\n".join(faults) + "\nNo command has these flags.")
    sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--doctree-dir", f"{source}/.doctrees"]
    sys.exit(subprocess.call([*sphinx, str(source), site]))


if __name__ == "__main__":
    main()
