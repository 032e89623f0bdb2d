// The shipped profile a10g-vllm against the times of "The Inference Wall".
#include "bench/simulator/published.hpp"
#include "tests/support/support.hpp"

using namespace serve;
using wall::errors_of;

BOOST_AUTO_TEST_SUITE(wall_times)

/// Whether an error is no more than bench/simulator/README.md says, which is to a tenth of a percent.
bool within(double error, double percent) { return 100 * error < percent + 0.05; }

BOOST_AUTO_TEST_CASE(runs_that_were_not_fitted_are_predicted) {
  const auto points = wall::validation_points(load_profile("a10g-vllm"));
  const wall::Errors throughput = errors_of(points, "out_tok_per_s");
  const wall::Errors tpot = errors_of(points, "tpot_mean_ms");
  const wall::Errors ttft = errors_of(points, "ttft_p50_ms");
  BOOST_TEST((throughput.runs == 16 && tpot.runs == 11 && ttft.runs == 16));
  BOOST_TEST((within(throughput.mean, 0.7) && within(throughput.worst, 2.5)),
             throughput.mean << ", " << throughput.worst);
  BOOST_TEST((within(tpot.mean, 2.6) && within(tpot.worst, 11.4)), tpot.mean << ", " << tpot.worst);
  BOOST_TEST((within(ttft.mean, 2.5) && within(ttft.worst, 7.1)), ttft.mean << ", " << ttft.worst);
}

BOOST_AUTO_TEST_CASE(a_long_prompt_stalls_the_streams_as_published) {
  const wall::Errors gaps = errors_of(wall::fitted_points(load_profile("a10g-vllm")), "itl_max_ms");
  BOOST_TEST(gaps.runs == 6);
  BOOST_TEST(within(gaps.worst, 0.5), gaps.worst);
}

BOOST_AUTO_TEST_CASE(the_constants_carry_over_to_other_models) {
  const auto points = wall::transfer_points(load_profile("a10g-vllm"));
  const wall::Errors throughput = errors_of(points, "out_tok_per_s");
  BOOST_TEST(throughput.runs == 16);
  BOOST_TEST((within(throughput.mean, 2.1) && within(throughput.worst, 8.9)),
             throughput.mean << ", " << throughput.worst);
  BOOST_TEST(errors_of(points, "decode_itl_ms").worst < 0.1);
}

BOOST_AUTO_TEST_CASE(the_shipped_profile_is_what_the_fit_gives) {
  const auto shipped = wall::fitted_points(load_profile("a10g-vllm"));
  const auto fresh = wall::fitted_points(wall::fit_a10g_vllm());
  for (std::size_t i = 0; i < shipped.size(); ++i) {
    BOOST_TEST(shipped[i].simulated == fresh.at(i).simulated, boost::test_tools::tolerance(0.001));
  }
}

BOOST_AUTO_TEST_CASE(a_burst_comes_out_of_the_front_end_together) {
  DeviceProfile profile = load_profile("unit");
  profile.front_end.latency = 0.5;
  profile.front_end.intake = 0.125;
  const WorkloadOptions load{.num_prompts = 2, .input_len = 4, .output_len = 1, .injections = {{Duration{0.125}, 8}}};
  const Result result = wall::simulate(profile, "Qwen3.5-4B-fp16", load);
  // The first two are out at 0.75 s. The other eight wait for them, and are out at 1.75 s.
  BOOST_REQUIRE(result.requests.size() == 10);
  for (const RequestRecord& request : result.requests) {
    BOOST_TEST(seconds(request.first_token) == (seconds(request.arrival) == 0 ? 1.75 : 2.75));
  }
}

BOOST_AUTO_TEST_SUITE_END()
