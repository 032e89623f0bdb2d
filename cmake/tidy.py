"""Runs clang-tidy over a build folder's compile commands, which the `lint` preset makes one for each target."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Both make the same checks. Version 22 takes a quarter of the time, since it does not search system headers for
# findings that would then be dropped.
CLANG_TIDY = shutil.which("clang-tidy-22") or "clang-tidy-19"


def sources_of(unit: Path) -> list[Path]:
    """The files that a unity file includes, or the unit itself if it is an ordinary source."""
    if unit.suffix != ".cxx":
        return [unit]
    return [Path(name) for name in re.findall(r'^#include "(.*)"', unit.read_text(), re.MULTILINE)]


def settings_for(unit: Path) -> Path:
    """clang-tidy would look beside the unity file, and not beside its sources."""
    nearest_first = (folder / ".clang-tidy" for folder in sources_of(unit)[-1].parents)
    return next(settings for settings in nearest_first if settings.exists())


def units_to_check(build: Path, folders: list[Path]) -> list[Path]:
    """The largest first, so that no core is left with a long one at the end; none that adds no source of ours."""
    units = {Path(command["file"]) for command in json.loads((build / "compile_commands.json").read_text())}
    # The back end's kernels are checked as the tests' emulation compiles them, which takes far less time.
    units = {unit for unit in units if unit.suffix != ".cu" or unit.is_relative_to(ROOT / "bench")}
    unseen = {s for unit in units for s in sources_of(unit) if not s.is_relative_to(build.resolve())}
    chosen = []
    for unit in sorted(units, key=lambda unit: -sum(s.stat().st_size for s in unseen & set(sources_of(unit)))):
        if any(s in unseen and s.is_relative_to(folder) for s in sources_of(unit) for folder in folders):
            chosen.append(unit)
            unseen = unseen - set(sources_of(unit))
    return chosen


def cuda_flags(build: Path) -> list[str]:
    """In place of nvcc's. Clang's own CUDA headers include one that CUDA 13 no longer has."""
    nvcc = re.findall(r"^CMAKE_CUDA_COMPILER:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[0]
    toolkit = Path(nvcc).resolve().parent.parent
    stubs = build / "cuda-stubs"
    stubs.mkdir(exist_ok=True)
    (stubs / "texture_fetch_functions.h").touch()
    flags = ["-std=c++20", "--cuda-host-only", f"--cuda-path={toolkit}", "-nocudalib", "-Wno-unknown-cuda-version"]
    return [*flags, f"-I{ROOT}", f"-I{ROOT}/include", f"-isystem{toolkit}/include/cccl", f"-idirafter{stubs}"]


def name_of(unit: Path) -> str:
    """Unity files are all called alike, and lie in TARGET.dir/Unity."""
    return unit.parents[1].stem if unit.parent.name == "Unity" else unit.name


def tidy(build: Path, unit: Path) -> bool:
    began = time.monotonic()
    command = [CLANG_TIDY, "-p", str(build), "--quiet", f"--config-file={settings_for(unit)}"]
    # The commands are g++'s, and a unity file includes sources on purpose.
    command += ["--extra-arg=-Wno-unknown-warning-option", "--checks=-bugprone-suspicious-include", str(unit)]
    if unit.suffix == ".cu":
        command += ["--", *cuda_flags(build)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    findings = run.stdout + run.stderr if run.returncode != 0 else ""
    print(f"{findings}clang-tidy {name_of(unit)}: {time.monotonic() - began:.0f} s", flush=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folders", type=Path, nargs="*", help="only units with a source below one of these")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_intermixed_args()

    chosen = units_to_check(arguments.build, [folder.resolve() for folder in arguments.folders] or [ROOT])
    if not chosen:
        sys.exit("no source is below those folders")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda unit: tidy(arguments.build, unit), chosen))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
