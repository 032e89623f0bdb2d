// Asynchronous scheduling on the device: each step is planned and enqueued before the one before it has its tokens.

#include "src/results/observers.hpp"
#include "tests/cuda/twins.hpp"
#include "tests/engine/retention_rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(async)

Rig invariant_rig(const std::string& model) {
  Rig rig = real(model, "cuda");
  rig.options.max_num_seqs = 4;
  rig.options.max_num_batched_tokens = 64;
  rig.options.batch_invariant = true;
  return rig;
}

/// Penalties read the pending token, a stop token is seen a step late, and log-probabilities make the host wait.
Workload of_every_kind(const Rig& rig, std::uint64_t seed) {
  Workload workload = overlapping_prompts(seed, 6, 40);
  for (int i = 0; Arrival & arrival : workload.arrivals) {
    Submission& request = arrival.request;
    request.sampling = {.temperature = 0.9F, .presence_penalty = i % 2 == 0 ? 5.0F : 0.0F, .seed = seed + i};
    if (i == 3) request.sampling.logprobs = 3;
    request.max_tokens = i % 3 == 0 ? 12 : 9;
    request.output_length = 9;
    if (i++ > 3) request.forced_output = {};
  }
  const Run unstopped = rig.run(workload);
  for (const int i : {1, 4}) {
    workload.arrivals[i].request.stop_tokens = {unstopped[i].output.at(i).token};
  }
  return workload;
}

BOOST_AUTO_TEST_CASE(no_schedule_changes_a_token) {
  for (const auto& [model, seed] : {std::pair{"qwen3.5-thin", 1}, {"qwen3", 2}}) {
    Rig rig = invariant_rig(model);
    const Workload workload = of_every_kind(rig, seed);
    const Run expected = rig.run(workload);
    BOOST_TEST((expected[4].ending == Ending::stop));
    rig.options.async_scheduling = true;
    rig.options.block_size = 4;
    rig.policies.cache = rig.model.shape.hybrid() ? "lru+every-block" : "lru";
    for (const Script& script : {Script{}, erratic(seed, {})}) {
      rig.script = script;
      const Run run = rig.run(workload);
      BOOST_TEST(run.pool_after.held() == 0);
      for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
        BOOST_TEST_INFO_SCOPE(model << ", request " << i);
        BOOST_TEST((run[i].output == expected[i].output));
        BOOST_TEST((run[i].ending == expected[i].ending));
        BOOST_TEST(run[i].digest == expected[i].digest);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_report_has_the_batch_and_the_tokens_of_one_step) {
  Rig rig = invariant_rig("qwen3.5-thin");
  rig.options.async_scheduling = true;
  const Run run = rig.run(together({request(1, 70, 3), request(2, 5, 1)}));
  BOOST_TEST(run.schedule() == "| 0:64 | 0:6 1:5 | 0:1 | 0:1");
  for (const StepReport& step : run.steps) {
    BOOST_TEST(std::ssize(step.tokens) == std::ranges::count_if(step.batch, &Work::samples));
  }
  BOOST_TEST((run[0].first_token == run.steps.at(2).end()));
  BOOST_TEST((run[0].end == run.steps.at(4).end()));
}

BOOST_AUTO_TEST_CASE(a_cancelled_request_has_only_the_tokens_that_were_reported) {
  Rig rig = invariant_rig("qwen3.5-thin");
  rig.options.async_scheduling = true;
  const auto engine = rig.make();
  const RequestId id = engine->submit(request(1, 10, 20));
  Tokens reported = 0;
  while (reported < 3) {
    reported += std::ssize(engine->step().tokens);
  }
  BOOST_TEST(engine->cancel(id));
  engine->submit(request(2, 10, 2));
  const std::vector<Outcome> outcomes = drain(*engine);
  BOOST_TEST(outcomes.at(0).generated == 3);
  BOOST_TEST(outcomes.at(1).digest == invariant_rig("qwen3.5-thin").run(together({request(2, 10, 2)}))[0].digest);
}

BOOST_AUTO_TEST_CASE(its_steps_can_be_replayed) {
  Rig rig = invariant_rig("qwen3.5-thin");
  rig.options.async_scheduling = true;
  rig.options.host_memory = 0;  // No tier, as in a sweep's control.
  const Workload workload = together({request(1, 70, 3), request(2, 5, 1)});
  const Run run = rig.run(workload);
  const ScratchFolder folder;
  std::string log;
  for (const StepReport& step : run.steps) {
    log += detail::step_log_line(step, {});
  }
  rig.options.replay_steps = folder.write("steps.jsonl", log);
  rig.options.backend = "sim";
  const Run replayed = rig.run(workload);
  BOOST_TEST("| " + replayed.schedule() == run.schedule());
  BOOST_TEST(seconds(replayed[0].end) == seconds(run[0].end), boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(what_acts_on_a_finished_step_is_refused) {
  Rig rig = invariant_rig("qwen3");
  rig.options.async_scheduling = true;
  BOOST_TEST(refuses([&] { retaining(rig, "knorm", 8).make(); }, "--async-scheduling cannot run with KV eviction"));
  rig.options.host_memory = 1 << 20;
  BOOST_TEST(refuses([&] { rig.make(); }, "cannot run with a lower tier"));
  rig.options.backend = "cpu";
  rig.options.batch_invariant = false;
  BOOST_TEST(refuses([&] { rig.make(); }, "works only on the sim and cuda back ends"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
