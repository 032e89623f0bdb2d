// Work is never silently cut or dropped to make it fit.

#include "tests/experiments/bench.hpp"
#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(fitting)

using namespace serve;
using namespace serve::test;
using Texts = std::vector<std::string>;

BOOST_AUTO_TEST_CASE(the_default_device_has_the_models_length) {
  const StudyFolder folder;
  BOOST_REQUIRE(succeeded(folder.study("[settings]\nnum-prompts = 2\n[sweep]\noutput-len = [4000, 16000, 32000]\n")));
  BOOST_TEST((folder.numbers("total_output_tokens") == std::vector<double>{8000, 32000, 64000}));
}

BOOST_AUTO_TEST_CASE(a_synthetic_load_that_cannot_fit_is_refused_before_the_run) {
  const std::string dense = "--model llama-2-7b --num-prompts 20 ";  // It has 4,096 positions.
  BOOST_TEST(refused(bench(dense + "--output-len 4000"), "exceed the model length of 4096"));
  BOOST_TEST(refused(bench(dense + "--input-len 3000 --range-ratio 0.9"), "of the load's 20 requests cannot fit"));
  BOOST_TEST(refused(bench(dense + "--max-model-len 1000"), "no room for output within --max-model-len 1000"));
  BOOST_TEST(refused(bench(dense + "--num-blocks 10"), "the whole pool has room for"));
  BOOST_TEST(refused(bench(dense + "--input-len 3000 --no-enable-chunked-prefill"), "chunked prefill is off"));
  BOOST_TEST(refused(bench(dense + "--turns 4"), "cannot fit"));
  BOOST_TEST(refused(bench(dense + "--inject input-len=5000"), "request 20"));
}

const std::string one_too_long = "timestamp,input_length,output_length\n0,100,10\n0,4000,200\n0,50,30\n";

BOOST_AUTO_TEST_CASE(a_traces_request_fails_and_is_truncated_only_on_request) {
  const ScratchFolder folder;
  const std::string trace = "--model llama-2-7b --trace " + folder.write("t.csv", one_too_long).string();
  const auto counts = [&](const std::string& flags) {
    const detail::Json result = result_of(trace + flags);
    BOOST_TEST(result.at("notes").size() == 1U);
    return std::vector<int>{result.at("failed"), result.at("truncated"), result.at("total_output_tokens")};
  };
  BOOST_TEST((counts("") == std::vector{1, 0, 40}));
  BOOST_TEST((counts(" --max-model-len 4096") == std::vector{0, 1, 136}));
  BOOST_TEST((counts(" --max-tokens 20") == std::vector{0, 2, 50}));
  const std::string profile = folder.write(
      "p.toml", "version = 1\n[engine]\nfixed_step_ms = 1\nmax_model_len = 105\n[memory]\nusable_gib = 99\n");
  BOOST_TEST((counts(" --device " + profile) == std::vector{2, 0, 30}));
  BOOST_TEST(contains(result_of(trace).at("bottleneck").get<std::string>(), "1 requests failed"));
}

BOOST_AUTO_TEST_CASE(what_a_run_notes_reaches_the_terminal_the_table_the_report_and_the_figure) {
  const StudyFolder folder;
  folder.write("t.csv", one_too_long);
  const ProgramRun run = folder.study(R"toml([settings]
model = "llama-2-7b"
trace = "t.csv"
num-prompts = 5
[sweep]
max-model-len = [2000, 4096]
[[claim]]
text = "Less is faster"
ours = "max(duration) / min(duration)"
published = [2, inf]
[[figure]]
y = "duration"
)toml");
  BOOST_REQUIRE(succeeded(run));
  for (const char* note : {"there are only 3 requests", "1 of 3 requests failed", "cut 1 of 3 outputs short"}) {
    BOOST_TEST(contains(run.errors, note));
    BOOST_TEST(contains(folder.text("results.csv"), note));
    BOOST_TEST(contains(folder.text("report.html"), note));
  }
  BOOST_TEST((folder.cells("failed") == Texts{"1", "0"} && folder.cells("truncated") == Texts{"0", "1"}));
  for (const char* word : {"failed", "truncated", "only"}) {
    BOOST_TEST(contains(folder.text("figures/figure-1.gp"), word));
  }
  BOOST_TEST(folder.cells("verdict", "claims.csv").at(0) == "undecided");
}

BOOST_AUTO_TEST_CASE(a_point_that_truncates_has_no_capacity) {
  const StudyFolder folder;
  const ProgramRun run = folder.study(R"toml([settings]
input-len = 16
output-len = 8
[sweep]
max-model-len = [20, 24]
[capacity]
meets = "p99_ttft_ms < 1000"
from = 8
tolerance = 0.5
)toml");
  BOOST_REQUIRE(succeeded(run));
  BOOST_TEST(folder.numbers("capacity").size() == 1U);
  BOOST_TEST(contains(run.errors, "max-model-len 20: misses the SLO"));
}

BOOST_AUTO_TEST_SUITE_END()
