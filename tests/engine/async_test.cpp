// Asynchronous scheduling: a step is planned before the tokens of the last are known.
#include <serve/study/catalogue.hpp>

#include "tests/engine/rig.hpp"
#include "tests/support/support.hpp"

using namespace serve;
using namespace serve::test;

BOOST_AUTO_TEST_SUITE(async)

BOOST_AUTO_TEST_CASE(only_an_ending_that_is_not_foreseen_wastes_a_token) {
  Rig rig = plain_on_paper();
  rig.options.async_scheduling = true;
  Submission stops_early = request(1, 8, 2);
  stops_early.output_length = 2;
  stops_early.max_tokens = 50;
  const Run run = rig.run(together({request(0, 8, 2), stops_early}));
  BOOST_TEST(run.schedule() == "0:8 1:8 | 0:1 1:1 | 1:1");
  BOOST_TEST((run[1].generated == 2 && seconds(run[1].end) == 2));
}

BOOST_AUTO_TEST_CASE(every_scheduler_serves_all_and_frees_all) {
  int seed = 0;
  for (const char* scheduler :
       {"vllm-0.36", "vllm-0.36-priority", "vllm-v1", "vllm-v0", "sglang", "sarathi", "orca", "static-batch",
        "trtllm-no-evict", "trtllm-max-utilization", "vtc", "fastserve", "edf"}) {
    for (const PoolLayout layout : {PoolLayout::native, PoolLayout::vllm_0_36}) {
      for (Rig rig : {plain_on_paper(), hybrid_on_paper()}) {
        BOOST_TEST_INFO_SCOPE(scheduler << ", seed " << ++seed);
        rig.policies = {.scheduler = scheduler, .cache = seed % 3 == 0 ? "none" : "lru"};
        rig.options = {.backend = "sim", .device = "h100", .max_model_len = 2048, .cache_memory = Bytes{300} << 20};
        rig.options.pool_layout = layout;
        rig.options.async_scheduling = true;
        Workload workload = overlapping_prompts(seed, 40, 1500, Duration(0.2));
        for (std::size_t i = 0; i < workload.arrivals.size(); i += 2) {
          Submission& early = workload.arrivals[i].request;
          early.output_length = early.max_tokens;
          early.max_tokens += 9;
        }
        const Run run = rig.run(workload);
        BOOST_TEST(run.completed() == 40);
        for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
          const Submission& asked = workload.arrivals[i].request;
          BOOST_TEST(run[i].generated == asked.output_length.value_or(asked.max_tokens));
        }
        BOOST_TEST(run.pool_after.pages + run.pool_after.states == 0);
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
