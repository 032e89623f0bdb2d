"""Records which requests libCacheSim's policies hit, on objects of one size. It needs `pip install libcachesim`."""

import json
import random
from pathlib import Path

import libcachesim

POLICIES = {
    "lru": libcachesim.LRU,
    "fifo": libcachesim.FIFO,
    "lfu": libcachesim.LFU,
    "s3-fifo": libcachesim.S3FIFO,
    "arc": libcachesim.ARC,
    "belady-oracle": libcachesim.Belady,
}


def trace():
    """Skewed draws whose favourites change twice, with a scan of new objects now and then."""
    draws = random.Random(1)
    objects = []
    for phase in range(3):
        for _ in range(4):
            objects += draws.choices(range(1 + 70 * phase, 301 + 70 * phase), [1 / k for k in range(1, 301)], k=200)
            objects += range(1000 + len(objects), 1000 + len(objects) + draws.randrange(40))
    return objects


def hits(policy, size, objects):
    cache = policy(size, hashpower=12)
    marks = ""
    for at, name in enumerate(objects):
        later = objects.index(name, at + 1) + 1 if name in objects[at + 1 :] else 2**63 - 1
        marks += "01"[cache.get(libcachesim.Request(obj_id=name, obj_size=1, next_access_vtime=later))]
    return marks


objects = trace()
cases = [
    {"cache": name, "size": size, "hits": hits(policy, size, objects)}
    for name, policy in POLICIES.items()
    for size in (25, 90)
]
expected = {"libcachesim": libcachesim.__version__, "objects": objects, "cases": cases}
Path("tests/data/expected/libcachesim.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
