"""Counts the blocks of a Mooncake trace that each tier serves, from its hash ids alone.

mooncake_tiers.py conversation_trace.jsonl

Requests come in turn. Every whole block is written through to all tiers, each of which drops its least recently used,
and of one prompt's blocks the last first. The device also needs room for a prompt's partial block while it runs.
"""

import json
import sys
from collections import OrderedDict
from pathlib import Path

BLOCK = 512
BLOCKS = {"device": 1000, "host": 8000, "disk": 50_000}

tiers: dict[str, OrderedDict[int, None]] = {name: OrderedDict() for name in BLOCKS}
hits = dict.fromkeys(BLOCKS, 0)
for line in Path(sys.argv[1]).read_text().splitlines():
    request = json.loads(line)
    length = request["input_length"]
    whole = request["hash_ids"][: length // BLOCK]
    for block in whole[: (length - 1) // BLOCK]:
        fastest = next((name for name, tier in tiers.items() if block in tier), None)
        if fastest is None:
            break
        hits[fastest] += 1
    for name, tier in tiers.items():
        for block in reversed(whole):
            tier[block] = None
            tier.move_to_end(block)
        while len(tier) > BLOCKS[name] - (name == "device" and length % BLOCK > 0):
            tier.popitem(last=False)
print(hits)
