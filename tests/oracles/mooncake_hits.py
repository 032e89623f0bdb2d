"""Counts what an unbounded cache reuses of a Mooncake trace under each placement of states, from its hash ids alone.

mooncake_hits.py conversation_trace.jsonl
"""

import json
import sys
from pathlib import Path

BLOCK = 512
# Each takes the numbers of a prompt's whole blocks, of those that it may reuse, and of those on a known path.
PLACEMENTS = {
    "every-block": lambda whole, usable, known: range(1, whole + 1),
    "prompt-end": lambda whole, usable, known: [usable],
    "branch-point": lambda whole, usable, known: [known],
    "prompt-end+branch-point": lambda whole, usable, known: [usable, known],
}

requests = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
for name, place in PLACEMENTS.items():
    paths, states, hits = set(), set(), 0
    for request in requests:
        ids, length = request["hash_ids"], request["input_length"]
        whole, usable = length // BLOCK, (length - 1) // BLOCK
        known = next((i for i in range(usable) if ids[i] not in paths), usable)
        reused = max((i + 1 for i in range(known) if ids[i] in states), default=0)
        hits += BLOCK * reused
        paths.update(ids[:whole])
        states.update(ids[blocks - 1] for blocks in place(whole, usable, known) if blocks > reused)
    print(f"{name}: {hits / sum(request['input_length'] for request in requests):.2%}, {len(states)} states")
