#include <serve/sim/cost_model.hpp>
#include <serve/sim/sim.hpp>

#include "tests/support/support.hpp"

using namespace serve;

namespace {

struct Rig {
  Model model = open_model("qwen3.5-0.8b");
  DeviceProfile profile = load_profile("h100");
  std::unique_ptr<Backend> backend = make_sim_backend(model, {}, profile);
  Sampling sampling;
  BatchOutput output;

  void run(std::vector<Segment> segments) {
    Batch batch{.segments = std::move(segments)};
    for (const Segment& segment : batch.segments) {
      batch.load.add(segment.start, segment.count, segment.order.sampling != nullptr);
    }
    backend->execute(batch, output);
  }

  Segment decode(std::uint64_t seed, std::span<const TokenId> generated) const {
    return {.start = 7, .count = 1, .order = {.sampling = &sampling, .seed = seed, .generated = generated}};
  }

  double last_time() const { return seconds(output.modelled_time.value_or(forever)); }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(sim_backend, Rig)

BOOST_AUTO_TEST_CASE(a_token_depends_on_the_seed_and_its_index_alone) {
  const std::vector<TokenId> two{5, 6};
  const std::vector<TokenId> other_two{8, 9};
  run({decode(1, two)});
  const TokenId alone = output.samples.at(0).token;
  run({decode(2, two), Segment{.count = 30}, decode(1, other_two), decode(1, {})});
  BOOST_TEST(output.sample_counts == (std::vector{1, 0, 1, 1}), boost::test_tools::per_element());
  BOOST_REQUIRE(output.samples.size() == 3);
  BOOST_TEST(output.samples[1].token == alone);
  BOOST_TEST(output.samples[0].token != alone);
  BOOST_TEST(output.samples[2].token != alone);
}

BOOST_AUTO_TEST_CASE(forced_tokens_come_out_and_so_do_the_right_guesses) {
  const std::vector<TokenId> forced{11, 12};
  Segment segment = decode(1, std::span{forced}.first(1));
  segment.order.forced = forced;
  run({segment});
  BOOST_TEST(output.samples.at(0).token == 12);
  segment.count = 4;
  segment.drafts = 3;
  segment.right_drafts = 1;
  segment.order.generated = {};
  run({segment});
  BOOST_TEST((output.sample_counts == std::vector{2} && output.samples.at(1).token == 12));
}

BOOST_AUTO_TEST_CASE(the_time_is_the_cost_models) {
  run({decode(1, {})});
  StepLoad load;
  load.add(7, 1, true);
  BOOST_TEST(last_time() == seconds(CostModel(profile, model.shape, {}).cost(load).total()));
  BOOST_TEST(last_time() == seconds(output.causes.total()));
  BOOST_TEST(!backend->info().has_tensors);
}

BOOST_AUTO_TEST_CASE(given_times_are_replayed_until_they_run_out) {
  backend = make_sim_backend(model, {}, profile, {.step_times = std::vector{Duration{3}, Duration{0.5}}});
  run({decode(1, {})});
  BOOST_TEST(last_time() == 3.0);
  run({});
  BOOST_TEST(last_time() == 0.5);
  BOOST_TEST(test::refuses([&] { run({}); }, "the 2 step times to replay have run out"));
}

BOOST_AUTO_TEST_SUITE_END()
