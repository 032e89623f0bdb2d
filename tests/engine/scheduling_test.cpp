// Schedules worked out on paper: static batches, checkpoints, pins, and the reasons for waiting.

#include <serve/policies/cache/lru.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>

#include "tests/engine/rig.hpp"

BOOST_AUTO_TEST_SUITE(scheduling)

using namespace serve;
using namespace serve::test;

Rig static_batches() {
  Rig rig = plain_on_paper();
  rig.policies.scheduler = "static-batch";
  return rig;
}

BOOST_AUTO_TEST_CASE(a_static_batch_ends_before_the_next_begins) {
  Rig rig = static_batches();
  rig.options.max_num_seqs = 2;
  const Run run = rig.run(together({request(0, 4, 3), request(1, 5, 1), request(2, 6, 2)}));
  BOOST_TEST(run.schedule() == "0:4 1:5 | 0:1 | 0:1 | 2:6 | 2:1");
}

BOOST_AUTO_TEST_CASE(a_static_batch_is_prefilled_before_any_member_decodes) {
  Rig rig = static_batches();
  rig.options.max_num_batched_tokens = 8;
  Workload workload = together({request(0, 4, 2), request(1, 14, 2), request(2, 3, 2)});
  workload.add(request(3, 1, 1), Duration(1));
  BOOST_TEST(rig.run(workload).schedule() == "0:4 1:4 | 1:8 | 1:2 2:3 | 0:1 1:1 2:1 | 3:1");
}

BOOST_AUTO_TEST_CASE(a_static_batch_reserves_the_limit_or_the_models_length) {
  Rig rig = static_batches();
  rig.options.num_blocks = 8;
  rig.options.max_model_len = 64;
  const Workload workload = together(std::vector(6, request(0, 3, 30)));
  const Totals by_limit = rig.run(workload).result.totals;
  BOOST_TEST((by_limit.peak_running == 4 && by_limit.preemptions == 0));
  rig.options.settings["static-batch.reserve"] = "model";
  BOOST_TEST(rig.run(workload).result.totals.peak_running == 2);
}

BOOST_AUTO_TEST_CASE(a_grant_is_cut_at_a_checkpoint_and_never_to_nothing) {
  Rig rig = hybrid_on_paper();
  rig.policies.cache = "lru";
  BOOST_TEST(rig.run(in_turn({request(0, 40, 1), request(0, 40, 1)})).schedule() == "0:32 | 0:8 | 1:8");
  // The last token is always computed, so a prompt of whole pages has its checkpoint a page earlier.
  BOOST_TEST(rig.run(in_turn({request(0, 32, 1), request(0, 32, 1)})).schedule() == "0:16 | 0:16 | 1:16");
  rig.options.max_num_batched_tokens = 7;
  const Run run = rig.run(together({request(0, 20, 1)}));
  BOOST_TEST(run.schedule() == "0:7 | 0:7 | 0:2 | 0:4");
  BOOST_TEST(run.steps.at(2).checkpoints_saved == 1);
}

struct AtTwentyAndFifty {
  static void place(Placement& placement) {
    for (const Tokens position : {50, 20, 3, 17, 1000}) {
      placement.save_at(position);
    }
  }
};

BOOST_AUTO_TEST_CASE(placed_checkpoints_are_rounded_down_to_pages_and_may_lie_in_the_output) {
  const Rig rig = hybrid_on_paper();
  const auto engine = make_any_engine<Engine<VllmV1, Cache<Lru, AtTwentyAndFifty>, Bf16>>(rig.model, rig.options);
  Submission first = request(0, 46, 4);
  first.forced_output = Prompt::made_up(1, 4);
  Submission second = request(0, 46, 1);
  second.prompt.append_made_up(1, 4);
  const Run run = run_on(*engine, in_turn({first, second}));
  BOOST_TEST(run.schedule() == "0:16 | 0:30 | 0:1 | 0:1 | 0:1 | 1:2");
  BOOST_TEST(run.result.totals.checkpoints_saved == 2);
}

BOOST_AUTO_TEST_CASE(a_hit_gives_way_if_the_pool_cannot_hold_two_states) {
  Rig rig = hybrid_on_paper();
  rig.policies.cache = "lru";
  rig.size_pool(3, 2);
  const Run run = rig.run(in_turn({request(0, 40, 1), request(0, 100, 1)}));
  BOOST_TEST(run.steps.at(0).checkpoints_saved == 1);
  BOOST_TEST((run[1].completed() && run[1].prefix_hit_tokens == 0));
}

BOOST_AUTO_TEST_CASE(only_the_same_salt_shares_a_prefix) {
  for (const PoolLayout layout : {PoolLayout::native, PoolLayout::vllm}) {
    Rig rig = plain_on_paper();
    rig.policies.cache = "lru";
    rig.options.pool_layout = layout;
    std::vector<Submission> requests(4, request(0, 40, 1));
    requests[1].cache_salt = "a";
    requests[2].cache_salt = "b";
    requests[3].cache_salt = "a";
    BOOST_TEST(rig.run(in_turn(requests)).schedule() == "0:40 | 1:40 | 2:40 | 3:8");
  }
}

BOOST_AUTO_TEST_CASE(what_was_granted_but_never_computed_is_not_reused) {
  for (const PoolLayout layout : {PoolLayout::native, PoolLayout::vllm}) {
    Rig rig = plain_on_paper();
    rig.policies.cache = "lru";
    rig.options.pool_layout = layout;
    rig.options.max_num_batched_tokens = 32;
    rig.script = [](Step& step) {
      serve_in_order(step);
      if (step.now() == at_second(1)) step.preempt(step.resident().front());
    };
    BOOST_TEST(rig.run(together({request(0, 70, 1)})).schedule() == "0:32 | !0 | 0:32 | 0:6");
  }
}

/// With a pool of 8 pages, of which request 0 leaves 4 pinned until `until`.
Rig pinning(PoolLayout layout, double until) {
  Rig rig = plain_on_paper();
  rig.policies.cache = "lru";
  rig.options.pool_layout = layout;
  rig.options.num_blocks = layout == PoolLayout::vllm ? 9 : 8;
  rig.script = [until](Step& step) {
    serve_in_order(step);
    for (const Request& resident : step.resident()) {
      if (resident.id == RequestId{0}) step.pin(resident, at_second(until));
    }
  };
  return rig;
}

BOOST_AUTO_TEST_CASE(a_pin_keeps_a_prefix_until_its_time_or_its_reuse) {
  const Workload workload =
      in_turn({request(0, 64, 1), request(1, 64, 1), request(2, 64, 1), request(3, 64, 1), request(0, 70, 1)});
  for (const PoolLayout layout : {PoolLayout::native, PoolLayout::vllm}) {
    const Run kept = pinning(layout, 100).run(workload);
    BOOST_TEST((kept[4].prefix_hit_tokens == 64 && kept.pool_after.held() == 0));
    BOOST_TEST(pinning(layout, 2).run(workload)[4].prefix_hit_tokens == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_pin_gives_way_before_anything_starves) {
  for (const PoolLayout layout : {PoolLayout::native, PoolLayout::vllm}) {
    const Rig rig = pinning(layout, 1e6);
    BOOST_TEST(rig.run(in_turn({request(0, 64, 1), request(1, 100, 1)})).schedule() == "0:64 | 1:100");
    BOOST_TEST(rig.run(in_turn({request(0, 64, 1), request(1, 64, 2)})).schedule() == "0:64 | 1:64 | 1:1");

    // While somebody runs, a waiter does wait for it.
    Workload workload = together({request(0, 64, 1), request(1, 8, 3)});
    workload.add(request(2, 64, 1), Duration(1));
    BOOST_TEST(rig.run(workload).schedule() == "0:64 1:8 | 1:1 | 1:1 | 2:64");
  }
}

BOOST_AUTO_TEST_CASE(a_pin_gives_way_to_a_scheduler_that_counts_memory_itself) {
  Rig rig = pinning(PoolLayout::native, 1e6);
  rig.script = [pin = rig.script](Step& step) {
    if (step.need_alone(step.waiting().front(), step.waiting().front().longest()) <= step.available()) pin(step);
  };
  BOOST_TEST(rig.run(in_turn({request(0, 64, 1), request(1, 100, 1)})).schedule() == "0:64 | 1:100");
}

BOOST_AUTO_TEST_CASE(a_wait_is_charged_to_what_kept_the_queue_out) {
  Workload workload = together({request(0, 32, 3)});
  workload.add(request(1, 32, 1), Duration(0.25));
  const auto waits_of = [&](const Rig& rig) { return rig.run(workload)[1].waits; };
  const auto only = [](Obstacle obstacle, double time) {
    Waits waits;
    waits[obstacle] = Duration(time);
    waits[Obstacle::step_running] = Duration(0.75);
    return waits.parts;
  };
  std::vector<Rig> rigs(4, plain_on_paper());
  rigs[0].options.max_num_seqs = 1;
  rigs[1].options.num_blocks = 4;
  rigs[2].options.max_num_batched_tokens = 16;
  rigs[3].policies.scheduler = "static-batch";
  BOOST_TEST((waits_of(rigs[0]).parts == only(Obstacle::sequence_cap, 2)));
  BOOST_TEST((waits_of(rigs[1]).parts == only(Obstacle::memory, 2)));
  BOOST_TEST((waits_of(rigs[2]).parts == only(Obstacle::token_budget, 1)));
  BOOST_TEST((waits_of(rigs[3]).parts == only(Obstacle::scheduler, 2)));
}

BOOST_AUTO_TEST_CASE(what_cannot_work_is_refused_by_name_before_the_run) {
  const auto refusal = [](Rig rig, const std::function<void(Rig&)>& change, std::string_view part) {
    change(rig);
    return refuses([&] { rig.make(); }, part);
  };
  const Rig cpu = real("llama");
  const Rig sim = hybrid_on_paper();
  const auto vllm_layout = [](Rig& rig) {
    rig.options.pool_layout = PoolLayout::vllm;
    rig.policies.cache = "lru";
  };
  BOOST_TEST(refusal(cpu, vllm_layout, "--pool-layout vllm: it runs only on the sim back end"));
  BOOST_TEST(refusal(cpu, [](Rig& rig) { rig.options.weight_memory = 1; }, "works only on the sim back end"));
  BOOST_TEST(refusal(cpu, [](Rig& rig) { rig.options.backend = "simm"; }, "'sim'"));
  BOOST_TEST(refusal(cpu, [](Rig& rig) { rig.options.instruction_set = "neon"; }, "'neon'"));
  BOOST_TEST(refusal(cpu, [](Rig& rig) { rig.options.cache_memory = Bytes{1} << 50; }, "does not fit in memory"));
  BOOST_TEST(refusal(cpu, [](Rig& rig) { rig.options.num_blocks = 4; }, "not both"));
  BOOST_TEST(refusal(sim, [](Rig& rig) { rig.options.num_blocks = 4; }, "cannot hold one request"));
  BOOST_TEST(refusal(sim, [](Rig& rig) { rig.options.max_model_len = 262145; }, "beyond the 262144 positions"));
  BOOST_TEST(refusal(sim, [](Rig& rig) { rig.options.max_num_seqs = 0; }, "--max-num-seqs must be at least 1"));
  BOOST_TEST(refusal(sim, [](Rig& rig) { rig.options.settings["reserve"] = "model"; }, "'reserve'"));
  const auto too_large = [](Rig& rig) {
    rig.model = open_model("qwen3.5-27b");
    rig.options.device = "a10g";
  };
  BOOST_TEST(refusal(sim, too_large, "--quant int4 would fit"));
}

BOOST_AUTO_TEST_SUITE_END()
