// Guesses as a scheduler, the pool and the simulator see them.

#include <cmath>

#include <serve/study/metrics.hpp>

#include "tests/engine/rig.hpp"

BOOST_AUTO_TEST_SUITE(drafts)

using namespace serve;
using namespace serve::test;

Rig drafting(Rig rig, std::vector<double> acceptance) {
  rig.policies.drafter = "ngram";
  rig.options.draft_tokens = std::ssize(acceptance);
  rig.options.acceptance = std::move(acceptance);
  return rig;
}

BOOST_AUTO_TEST_CASE(guesses_count_in_the_budget_and_stop_short_of_the_output_limit) {
  Rig rig = drafting(hybrid_on_paper(), {1, 1, 1});
  BOOST_TEST(rig.run(together({request(1, 5, 11)})).schedule() == "0:5 | 0:4 | 0:4 | 0:2");
  // Each later resident is left its one token.
  rig.options.max_num_batched_tokens = 7;
  BOOST_TEST(rig.run(together({request(1, 2, 5), request(2, 2, 5), request(3, 2, 5)})).schedule() ==
             "0:2 1:2 2:2 | 0:4 1:2 2:1 | 1:2 2:3");
}

BOOST_AUTO_TEST_CASE(a_scheduler_limits_them_by_step_and_by_request) {
  Rig rig = drafting(plain_on_paper(), {0, 0, 0});
  rig.script = [](Step& step) {
    if (step.now() == at_second(1)) {
      step.limit_drafts(0);
      step.limit_drafts(step.resident().back(), 2);
      BOOST_TEST(step.work(step.resident().back()).drafts == 2);
      BOOST_TEST(step.run(step.resident().back(), 1).drafts == 2);
    }
    serve_in_order(step);
  };
  BOOST_TEST(rig.run(together({request(1, 2, 6), request(2, 2, 6)})).schedule() ==
             "0:2 1:2 | 1:3 0:1 | 0:4 1:4 | 0:3 1:3 | 0:2 1:2 | 0:1 1:1");
}

BOOST_AUTO_TEST_CASE(guesses_take_only_spare_memory) {
  Rig rig = drafting(plain_on_paper(), {0, 0, 0});
  rig.options.block_size = 4;
  rig.size_pool(3);
  Submission unbounded = request(1, 2, 100);
  unbounded.output_length = 3;
  BOOST_TEST(rig.run(together({unbounded, request(2, 5, 3)})).schedule() == "0:2 1:5 | 0:2 1:2 | 0:1 1:1");
}

BOOST_AUTO_TEST_CASE(a_steps_tokens_make_one_gap) {
  const Workload workload = together({request(1, 5, 9)});
  const Metrics metrics = measure(drafting(hybrid_on_paper(), {1, 1, 1}).run(workload).result, workload, {});
  BOOST_TEST((metrics.itl.count() == 2 && metrics.itl.mean() == 1 && metrics.tpot.mean() == 0.25));
}

BOOST_AUTO_TEST_CASE(the_simulator_draws_at_the_given_rates) {
  Rig rig = drafting(hybrid_on_paper(), {0.8, 0.5, 0.1});
  rig.options.draft_rate = 0.4;
  const DraftTotals totals = rig.run(together(std::vector(40, request(1, 5, 2000)))).result.totals.drafts;
  const auto near = [](double count, double trials, double chance) {
    return std::abs(count - trials * chance) < 4 * std::sqrt(trials * chance * (1 - chance));
  };
  BOOST_TEST(near(totals.drafts(), totals.decodes, 0.4));
  for (int position = 0; position < 3; ++position) {
    BOOST_TEST(near(totals.accepted[position], totals.verified[position], rig.options.acceptance[position]));
  }
}

BOOST_AUTO_TEST_CASE(rates_that_cannot_be_are_refused) {
  Rig rig = drafting(hybrid_on_paper(), {0.5, 0.6});
  BOOST_TEST(refuses([&] { rig.make(); }, "the rates fall"));
  rig.options.acceptance = {0.5};
  BOOST_TEST(refuses([&] { rig.make(); }, "rates for 1 positions, and --draft-tokens is 2"));
  rig.options.acceptance = {};
  const ScratchFolder folder;
  for (const auto& [text, cause] : {std::pair{"[]", "not the result of a run with a drafter"},
                                    {R"({"spec_decode_per_position_acceptance_rates": [0.5, "x"]})", "list of numbers"},
                                    {R"({"spec_decode_per_position_acceptance_rates": [60, 50]})", "from 0 to 1"}}) {
    rig.options.acceptance_from = folder.write("result.json", text);
    BOOST_TEST(refuses([&] { rig.make(); }, cause));
  }
}

BOOST_AUTO_TEST_CASE(our_rollback_takes_no_seat_where_vllms_takes_one_for_each_guess) {
  Rig rig = drafting({.model = open_model("qwen3.5-4b"), .options = {.backend = "sim"}}, {0.5, 0.4, 0.3, 0.2, 0.1});
  const auto slot = [&] {
    Bytes bytes = 0;
    rig.script = [&](Step& step) {
      bytes = step.slot().bytes;
      serve_in_order(step);
    };
    const EngineInfo info = rig.run(together({request(1, 1, 1)})).result.engine;
    return std::pair(bytes, info.footprint);
  };
  const auto [as_vllm, blocks] = slot();
  BOOST_TEST(as_vllm == 3 * 6 * blocks.page);
  rig.options.pool_layout = PoolLayout::native;
  const auto [native, sizes] = slot();
  BOOST_TEST(native == sizes.slot);
}

BOOST_AUTO_TEST_CASE(smartspec_drafts_less_as_the_batch_fills_and_keeps_up_with_the_best_fixed_length) {
  for (const char* drafter : {"ngram", "mtp"}) {
    Rig rig = drafting({.model = open_model("qwen3.5-4b"),
                        .options = {.backend = "sim", .device = source_path("tests/data/profiles/a10g.toml")}},
                       {0.7, 0.49, 0.34, 0.24, 0.17});
    rig.policies.drafter = drafter;
    std::vector<double> lengths;
    for (const int batch : {1, 48, 128}) {  // Up to about 130 tokens a step, arithmetic hides behind the weights.
      const Workload workload = together(std::vector(batch, request(1, 8, 400)));
      rig.policies.scheduler = "smartspec";
      const Result adaptive = rig.run(workload).result;
      const DraftTotals& drafts = adaptive.totals.drafts;
      lengths.push_back(std::reduce(drafts.verified.begin(), drafts.verified.end(), 0.0) / drafts.decodes);
      for (const Tokens fixed : {0, 1, 5}) {
        Rig other = rig;
        other.script = [fixed](Step& step) {
          step.limit_drafts(fixed);
          serve_in_order(step);
        };
        BOOST_TEST(seconds(adaptive.end) < 1.05 * seconds(other.run(workload).result.end),
                   drafter << ' ' << batch << ' ' << fixed);
      }
    }
    BOOST_TEST((lengths[0] > lengths[1] && lengths[1] > lengths[2] && lengths[0] > 2 && lengths[2] < 0.5),
               lengths[0] << ' ' << lengths[1] << ' ' << lengths[2]);
  }
}

BOOST_AUTO_TEST_SUITE_END()
