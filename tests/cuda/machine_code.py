"""Checks what the kernels were compiled to for sm_90, which no emulation shows.

Usage: machine_code.py OBJECT...   with NVIDIA's cuobjdump and nvdisasm installed from PyPI.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

TOOLS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
REGISTERS = 65536  # Of a multiprocessor.
# A kernel's name, and the threads that are meant to fit on a multiprocessor at once.
OCCUPANCY = {
    r"thin_matmul": 512,
    r"thin_matmul<1, [1-9]": 2 * 512,
    r"delta_stepwise<.*ColumnRun<serve::Fp32Codec>, false": 2 * 256,
    r"attend_tasks": 2 * 128,
}
# A warp's patch in a ring: bf16, int8, fp8, and nibbles with one number or two for each group.
SLOT_BYTES = (2048, 1280, 1536, 768, 1024)
WAIT = "ACQBULK"  # griddepcontrol.wait


def dump(flag, objects):
    environment = os.environ | {"NVDISASM_PATH": str(TOOLS)}
    command = [TOOLS / "cuobjdump", flag, "-arch", "sm_90"]
    text = "".join(subprocess.check_output([*command, one], text=True, env=environment) for one in objects)
    return subprocess.check_output(["c++filt"], input=text, text=True)


def faults_of_ring(code, ring_bytes):
    """Each layout has a loop, which waits for its oldest copy alone and has started the others before the wait."""
    in_flight = {int(count, 16) + 1 for count in re.findall(r"DEPBAR\.LE SB0, (\w+)", code)}
    wanted = {ring_bytes // slot for slot in SLOT_BYTES}
    if in_flight != wanted:
        yield f"keeps {sorted(in_flight)} patches in flight, and not {sorted(wanted)}"
    if "LDG.E.EF" in code:
        yield "loads weights into registers"
    if code.index("LDGSTS") > code.index(WAIT):
        yield "starts no copy before it waits for the kernel before"


def faults_of(name, code, registers):
    if re.search(r"\b(STL|LDL)\b", code) and "store_heads" not in name:  # sincosf has an array, for huge angles.
        yield "uses local memory"
    if WAIT not in code:
        yield "never waits for the kernel before"
    for pattern, threads in OCCUPANCY.items():
        if re.search(pattern, name) and registers * threads > REGISTERS:
            yield f"has {registers} registers, too many for {threads} threads"
    if ring := re.search(r"thin_matmul<\d, ([1-9]\d*)>", name):
        yield from faults_of_ring(code, int(ring[1]))


def main():
    objects = sys.argv[1:]
    registers = dict(re.findall(r"Function (.*):\n\s*REG:(\d+)", dump("-res-usage", objects)))
    parts = re.split(r"Function : (.*)\n", dump("-sass", objects))
    # CUB's own kernels pack the weights, at load and alone.
    kernels = {name: code for name, code in zip(parts[1::2], parts[2::2], strict=True) if "void cub::" not in name}
    if not kernels:
        sys.exit(77)  # This build is for other GPUs.
    faults = [
        f"{name} {fault}" for name, code in kernels.items() for fault in faults_of(name, code, int(registers[name]))
    ]
    faults += [f"no kernel is {one}" for one in OCCUPANCY if not any(re.search(one, name) for name in kernels)]
    print("\n".join(faults) or f"{len(kernels)} kernels are as they should be")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
