#!/usr/bin/env python3
"""Deal a folder of WEKA's sessions into two of links: `tuning` and `held-out`.

    split_sessions.py kv-cache-tester/traces OUT

Some sessions were recorded twice. Those begin alike, so the half goes by a hash of the first prompt's length.
"""

import argparse
import json
import zlib
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sessions", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    halves = [options.out / "tuning", options.out / "held-out"]
    for half in halves:
        half.mkdir(parents=True)
    for file in sorted(options.sessions.glob("*.json")):
        first = json.loads(file.read_text())["requests"][0]["in"]
        (halves[zlib.crc32(str(first).encode()) % 2] / file.name).symlink_to(file.resolve())


if __name__ == "__main__":
    main()
