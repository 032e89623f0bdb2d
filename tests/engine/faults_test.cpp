// Faults that other engines have shipped, each as the smallest input that shows it. tests/README.md numbers them.
// Faults 6, 7 and 8 change the text, and are in the suite `invariance`.

#include <algorithm>

#include "tests/engine/rig.hpp"
#include "tests/support/instruction_sets.hpp"

BOOST_AUTO_TEST_SUITE(faults)

using namespace serve;
using namespace serve::test;

BOOST_AUTO_TEST_CASE(fault_1_a_prompt_larger_than_the_pool_is_refused) {
  for (const PoolLayout layout : {PoolLayout::native, PoolLayout::vllm}) {
    Rig rig = plain_on_paper();
    rig.options.pool_layout = layout;
    rig.options.num_blocks = layout == PoolLayout::vllm ? 50 : 49;
    const Run run = rig.run(together({request(0, 1002, 1), request(1, 8, 4), request(2, 780, 5), request(3, 780, 6)}));
    BOOST_TEST(contains(run[0].reason, "it needs 1002 tokens in memory, and the whole pool has room for 784"));
    BOOST_TEST((run[0].ending == Ending::refused && run[0].end == at_second(0)));
    BOOST_TEST((run[1].generated == 4 && run[2].generated == 5));
    BOOST_TEST(contains(run[3].reason, "it needs 785 tokens"));
  }
}

BOOST_AUTO_TEST_CASE(fault_1_a_request_that_outgrows_the_pool_is_refused_then) {
  for (const char* scheduler : {"vllm-v1", "static-batch"}) {
    Rig rig = plain_on_paper();
    rig.policies.scheduler = scheduler;
    rig.options.num_blocks = 49;
    Submission may_stop = request(0, 780, 50);
    may_stop.ignore_eos = false;
    const Run run = rig.run(together({may_stop, request(1, 8, 4)}));
    BOOST_TEST((run[0].ending == Ending::refused && run[0].generated == 5));
    BOOST_TEST(contains(run[0].reason, "it needs 785 tokens"));
    BOOST_TEST(run[1].completed());
    BOOST_TEST(run.pool_after.held() == 0);
  }
}

BOOST_AUTO_TEST_CASE(fault_2_admitting_on_the_whole_prompt_ends_the_thrashing) {
  Rig rig = plain_on_paper();
  rig.options.num_blocks = 64;
  rig.options.max_num_batched_tokens = 64;
  const Workload workload = together({request(0, 480, 300), request(1, 480, 300)});
  BOOST_TEST(rig.run(workload).result.totals.preemptions > 20);

  rig.script = [](Step& step) {
    step.continue_residents();
    for (const Request& waiting : step.waiting()) {
      if (step.need(waiting, waiting.known()) > step.available() || !step.run(waiting)) break;
    }
  };
  const Run careful = rig.run(workload);
  BOOST_TEST((careful.completed() == 2 && careful.result.totals.preemptions == 1));
}

BOOST_AUTO_TEST_CASE(fault_3_two_hundred_requests_pass_through_a_pool_for_three) {
  std::vector<Rig> rigs{plain_on_paper(), hybrid_on_paper(), real("qwen3.5-tied")};
  if (real_backends().front().name == "reference") rigs.push_back(real("qwen3.5-tied", "reference"));
  Workload workload;
  for (int i = 0; i < 200; ++i) {
    workload.add(request(i, 2, 3));
  }
  for (Rig& rig : rigs) {
    rig.options.block_size = 2;
    rig.size_pool(3, 3);
    const Run run = rig.run(workload);
    BOOST_TEST((run.completed() == 200 && run.pool_after.held() == 0));
    BOOST_TEST((run.result.totals.peak_running == 3 && run.result.totals.preemptions > 0));
  }
}

Submission continued(std::uint64_t first, Tokens shared, std::uint64_t second, Tokens own) {
  Submission submission = request(first, shared, 4);
  submission.prompt.append_made_up(second, own);
  return submission;
}

BOOST_AUTO_TEST_CASE(fault_4_a_short_prefix_of_a_hybrid_is_reused) {
  Rig rig = hybrid_on_paper();
  rig.policies.cache = "lru";
  const Run run = rig.run(in_turn({continued(0, 480, 1, 40), continued(0, 480, 2, 40), continued(0, 480, 3, 40)}));
  BOOST_TEST(run[1].prefix_hit_tokens == 0);  // It finds the branch point, and saves the state there.
  BOOST_TEST(run[2].prefix_hit_tokens == 480);
}

BOOST_AUTO_TEST_CASE(fault_5_the_next_turn_reuses_the_prompt_though_the_reply_was_edited) {
  Rig rig = hybrid_on_paper();
  rig.policies.cache = "lru";
  Submission first = request(0, 1000, 300);
  first.forced_output = Prompt::made_up(1, 200).append_made_up(2, 100);  // Thinking, and then the answer.
  Submission second = continued(0, 1000, 2, 100);
  second.prompt.append_made_up(3, 30);
  BOOST_TEST(rig.run(in_turn({first, second}))[1].prefix_hit_tokens == 992);
}

/// Cancels a request that has a prefix hit after `steps` steps, and says whether it was still there.
bool cancel_after(const Rig& rig, int steps) {
  const auto engine = rig.make();
  run_on(*engine, together({request(0, 40, 1)}));
  engine->submit(request(1, 60, 30));
  const RequestId victim = engine->submit(continued(0, 40, 2, 40));
  for (int step = 0; step < steps; ++step) {
    engine->step();
  }
  if (!engine->cancel(victim)) return false;
  BOOST_TEST(!engine->cancel(victim));
  const std::vector<Outcome> endings = drain(*engine);
  BOOST_TEST((endings.at(0).id == victim && endings.at(0).ending == Ending::cancelled));
  BOOST_TEST(engine->pool().held() == 0);

  // Nothing is lost if a request that takes all of the pool can still be served.
  const Footprint& sizes = engine->info().footprint;
  const Tokens all = (engine->info().cache_memory - sizes.slot) / sizes.page * 16;
  BOOST_TEST(run_on(*engine, together({request(3, all, 1)})).completed() == 1);
  return true;
}

BOOST_AUTO_TEST_CASE(fault_10_cancelling_at_any_stage_leaves_the_pool_whole) {
  std::vector<Rig> rigs{plain_on_paper(), hybrid_on_paper()};
  rigs[0].size_pool(10);
  rigs[1].size_pool(6, 3);
  for (Rig& rig : rigs) {
    rig.policies.cache = "lru";
    rig.options.max_num_batched_tokens = 24;
    Obstacle met = Obstacle::none;
    bool was_preempted = false;
    rig.script = [&](Step& step) {
      step.continue_residents();
      for (const Request& resident : step.resident()) {
        if (resident.generated == 2 && resident.preemptions == 0 && resident.prompt_length == 80) {
          step.preempt(resident);
          was_preempted = true;
        }
      }
      for (const Request& waiting : step.waiting()) {
        const bool matched = step.probe(waiting).tokens > 0;
        const Grant grant = step.has_preempted() ? Grant{} : step.run(waiting);
        if (matched && !grant && met != Obstacle::memory) met = grant.obstacle;
      }
    };
    int stages = 0;
    while (cancel_after(rig, stages)) {
      ++stages;
    }
    BOOST_TEST((stages > 8 && was_preempted));
    if (rig.model.shape.hybrid()) BOOST_TEST((met == Obstacle::memory), "no admission failed after a match");
  }
}

BOOST_AUTO_TEST_CASE(fault_11_a_checkpoint_without_room_is_skipped_and_counted) {
  Rig rig = hybrid_on_paper();
  rig.policies.cache = "lru";
  rig.size_pool(8, 2);
  const Run run = rig.run(together({request(0, 40, 2), request(1, 40, 2)}));
  BOOST_TEST(run.schedule() == "0:32 1:32 | 0:8 1:8 | 0:1 1:1");
  BOOST_TEST((run.result.totals.checkpoints_skipped == 2 && run.result.totals.checkpoints_saved == 0));
}

BOOST_AUTO_TEST_CASE(fault_15_a_scheduler_chooses_the_victim) {
  Rig rig = plain_on_paper();
  rig.options.num_blocks = 253;
  rig.options.max_num_batched_tokens = 8192;
  const Workload workload = together({request(0, 20, 20), request(1, 4000, 16)});
  BOOST_TEST(rig.run(workload)[1].recomputed_tokens == 4012);

  rig.script = [](Step& step) {
    step.continue_residents(
        [](Step& now) -> const Request& { return now.resident().sorted_by(&Request::computed).front(); });
    if (!step.has_preempted()) serve_in_order(step);
  };
  const Run run = rig.run(workload);
  BOOST_TEST((run[0].recomputed_tokens == 32 && run[1].recomputed_tokens == 0));
}

BOOST_AUTO_TEST_SUITE_END()
