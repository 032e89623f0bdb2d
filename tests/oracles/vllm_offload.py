#!/usr/bin/env python3
"""Record what vLLM's offloading connector stores and loads, in seeded cases.

    pip install vllm==0.36.0
    vllm_offload.py --cases 24 > tests/data/vllm/offload.jsonl

The scheduler, the connector and its manager of host memory are vLLM's own. The worker is a stand-in that moves nothing,
and reports each copy as done in the step that asked for it. A line is a case as vllm_schedule.py takes it, with
`host_blocks`, the connector's `options`, and for each request how many tokens were `stored` and `loaded`.
"""

import argparse
import json
import random
from collections import deque
from typing import Any

import vllm_schedule as schedule  # First, since it sets vLLM's environment.

# isort: split
from vllm import config
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.structured_output import StructuredOutputManager

Json = dict[str, Any]
BLOCK_BYTES = 1 << 21  # Any size will do that the connector does not pad.


def draw_case(seed: int) -> Json:
    """Chats that come back, some to an earlier turn, to pools that hold a few. Every third case has bursts."""
    draw = random.Random(seed)
    block = draw.choice([16, 64, 256])
    chats: list[list[int]] = [[]]
    requests, step = [], 0
    for number in range(30):
        earlier = draw.choice(chats[-8:])
        ids = earlier[: draw.choice([1, 3, 5, 5])] + [
            2 * number + i for i in range(draw.randint(0 if earlier else 1, 1))
        ]
        chats += [ids] if draw.random() < 0.7 else [ids, []]
        length = schedule.TOKENS_PER_HASH_ID * len(ids) - draw.choice([1, 1 + 2 * draw.randrange(250)])
        step += 0 if seed % 3 == 2 and draw.random() < 0.3 else 60
        requests.append(
            {"arrival_step": step, "input_length": length, "output_length": draw.randint(1, 20), "hash_ids": ids}
        )
    return {
        "vllm": "0.36",
        "layout": "dense",
        "policy": "fcfs",
        "enable_prefix_caching": True,
        "enable_chunked_prefill": True,
        "block_size": block,
        "num_blocks": draw.choice([3600, 5000]) // block,
        "host_blocks": draw.choice([2000, 4000, 7000, 30000]) // block,
        "options": {"offload_prompt_only": seed % 4 != 3},
        "max_num_seqs": 8,
        "max_num_batched_tokens": draw.choice([1024, 8192]),
        "max_model_len": 3200,
        "requests": requests,
    }


def make_scheduler(case: Json) -> Scheduler:
    settings = schedule.make_config(case)
    pool = schedule.make_pool(case)
    pool.global_kv_cache_groups = tuple(pool.kv_cache_groups)
    pool.pipeline_stages = (kv.KVCacheStage(BLOCK_BYTES, frozenset({"group0"})),)
    settings.kv_transfer_config = config.KVTransferConfig(
        kv_connector="OffloadingConnector",
        kv_role="kv_both",
        kv_connector_extra_config={"cpu_bytes_to_use": case["host_blocks"] * BLOCK_BYTES} | case["options"],
    )
    sizes = kv_cache_utils.resolve_kv_cache_block_sizes(pool, settings)
    return Scheduler(settings, pool, StructuredOutputManager(settings), *sizes)


def record(case: Json) -> Json:
    scheduler = make_scheduler(case)
    requests = [request | {"stored": 0, "loaded": 0} for request in case["requests"]]
    arrivals = deque(zip((request["arrival_step"] for request in requests), schedule.make_requests(case), strict=True))
    step = 0
    while arrivals or scheduler.has_requests():
        while arrivals and arrivals[0][0] <= step:
            scheduler.add_request(arrivals.popleft()[1])
        step += 1
        if not scheduler.has_requests():
            continue
        plan = scheduler.schedule()
        jobs = plan.kv_connector_metadata
        for job in jobs.store_jobs.values():
            requests[int(job.req_id)]["stored"] += len(job.src_spec.block_ids) * case["block_size"]
        for job in jobs.load_jobs.values():
            requests[int(job.req_id)]["loaded"] += len(job.dst_spec.block_ids) * case["block_size"]
        output = schedule.fake_output(scheduler, list(plan.num_scheduled_tokens), case)
        output.kv_connector_output = KVConnectorOutput(
            finished_recving={job.req_id for job in jobs.load_jobs.values() if not job.sync},
            kv_connector_worker_meta=OffloadingWorkerMetadata(dict.fromkeys([*jobs.store_jobs, *jobs.load_jobs], 1)),
        )
        scheduler.update_from_output(plan, output)
    return case | {"requests": requests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=24)
    for seed in range(parser.parse_args().cases):
        print(json.dumps(record(draw_case(seed)), separators=(",", ":")))


if __name__ == "__main__":
    main()
