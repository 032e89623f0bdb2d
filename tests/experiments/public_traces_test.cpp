// The defaults on the published traces.

#include "tests/experiments/bench.hpp"

BOOST_AUTO_TEST_SUITE(public_traces)

using namespace serve;
using namespace serve::test;

BOOST_AUTO_TEST_CASE(sjf_on_azure_is_fast_only_as_an_oracle_and_mooncake_fits_the_default_device) {
  const auto azure = external_data("traces/AzureLLMInferenceTrace_conv.csv");
  const auto mooncake = external_data("traces/conversation_trace.jsonl");
  if (!azure || !mooncake) return skip("the published traces are not in $SERVE_TEST_DATA");

  const std::string sjf = on_h100 + "--trace-end 600 --time-scale 0.15 --scheduler sjf --trace " + azure->string();
  BOOST_TEST(refused(bench(sjf), "--length-hints"));
  const detail::BenchRun exact = simulate(sjf + " --max-tokens exact --cache none");
  BOOST_TEST((exact.result.engine.oracle && std::lround(1000 * exact.metrics.ttft.median()) == 558));

  const detail::BenchRun chats = simulate("--time-scale 100 --trace " + mooncake->string());
  BOOST_TEST((chats.metrics.completed == 12'031 && chats.metrics.truncated == 0));
}

BOOST_AUTO_TEST_SUITE_END()
