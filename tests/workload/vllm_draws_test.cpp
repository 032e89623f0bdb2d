// Against what vLLM's own client drew, recorded by tests/oracles/workload_expected.py.
#include "src/support/json.hpp"
#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

detail::Json recorded(const char* kind) {
  return detail::read_json(source_path("tests/data/expected/workloads.json"), 1 << 20).at(kind);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(vllm_draws)

// The rescaling makes each time depend on every gap, so the ends of a case vouch for its middle.
BOOST_AUTO_TEST_CASE(arrival_times_are_equal_to_the_last_bit) {
  const detail::Json cases = recorded("arrivals");
  BOOST_REQUIRE(cases.size() == 9U);
  for (const detail::Json& expected : cases) {
    BOOST_TEST_INFO_SCOPE(expected.dump());
    const Workload workload = make_workload({.seed = expected["seed"],
                                             .num_prompts = expected["num_prompts"].get<std::int64_t>(),
                                             .request_rate = expected["request_rate"].get<double>(),
                                             .burstiness = std::stod(expected["burstiness"].get<std::string>())});
    const std::size_t kept = expected["first"].size();
    for (std::size_t i = 0; i < kept; ++i) {
      BOOST_TEST(seconds(workload.arrivals[i].at) == expected["first"][i].get<double>());
      BOOST_TEST(seconds(workload.arrivals[workload.arrivals.size() - kept + i].at) ==
                 expected["last"][i].get<double>());
    }
  }
}

BOOST_AUTO_TEST_CASE(lengths_are_equal) {
  const detail::Json cases = recorded("lengths");
  BOOST_REQUIRE(cases.size() == 6U);
  for (const detail::Json& expected : cases) {
    BOOST_TEST_INFO_SCOPE(expected.dump());
    const Workload workload = make_workload({.seed = expected["seed"],
                                             .num_prompts = expected["num_prompts"].get<std::int64_t>(),
                                             .input_len = expected["input_len"],
                                             .output_len = expected["output_len"],
                                             .range_ratio = expected["range_ratio"]});
    Tokens inputs = 0;
    Tokens outputs = 0;
    for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
      const Submission& request = workload.arrivals[i].request;
      inputs += static_cast<Tokens>(i + 1) * request.prompt.size();
      outputs += static_cast<Tokens>(i + 1) * request.output_length.value_or(-1);
      if (i >= expected["first_inputs"].size()) continue;
      BOOST_TEST(request.prompt.size() == expected["first_inputs"][i].get<Tokens>());
      BOOST_TEST(request.output_length.value_or(-1) == expected["first_outputs"][i].get<Tokens>());
    }
    BOOST_TEST(inputs == expected["weighted_inputs"].get<Tokens>());
    BOOST_TEST(outputs == expected["weighted_outputs"].get<Tokens>());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
