// A short form of each shipped reproduction: every run succeeds, and every claim and finding has its numbers.
#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(papers)

using namespace serve::test;
using Words = std::vector<std::string>;

/// Returns the verdicts.
Words short_form(const std::string& name, Words flags) {
  BOOST_TEST_INFO_SCOPE(name);
  const StudyFolder folder;
  flags.insert(flags.begin(), {"study", name, "--out", folder.out(), "--seeds", "2"});
  // Drawing is most of a short study's time, and has tests of its own.
  BOOST_REQUIRE(succeeded(run_servelab(flags, {.environment = {{"PATH", folder.path()}}})));
  BOOST_TEST(folder.text("report.html").find("n/a") == std::string::npos);
  if (!exists(folder.out() / "claims.csv")) return {};
  Words verdicts = folder.cells("verdict", "claims.csv");
  BOOST_TEST(std::ranges::count(verdicts, "undecided") == 0);
  BOOST_TEST(contains(folder.text("report.html"), "How the set-up differs"));
  return verdicts;
}

BOOST_AUTO_TEST_CASE(the_dense_models_gain_as_the_papers_say) {
  const std::vector<std::pair<std::string, int>> requests{
      {"orca", 600}, {"vllm", 500}, {"sarathi-serve", 300}, {"sglang", 1000}, {"sjf", 600}};
  for (const auto& [name, count] : requests) {
    const Words verdicts = short_form(name, {"--with", "num-prompts=" + std::to_string(count), "--seeds", "3"});
    BOOST_TEST(verdicts.at(0) != "not reproduced", name);
  }
}

/// So short a run keeps any scheduler within the bound.
BOOST_AUTO_TEST_CASE(vtc_judges_both_models) {
  BOOST_TEST(short_form("vtc", {"--with", "num-prompts=200"}).size() == 2U);
}

BOOST_AUTO_TEST_CASE(marconi_gains_on_the_hybrid_alone) {
  const Words verdicts = short_form("marconi", {"--with", "num-prompts=100", "--seeds", "3"});
  BOOST_TEST(verdicts.at(0) == "not reproduced");
  BOOST_TEST(verdicts.at(1) != "not reproduced");
}

BOOST_AUTO_TEST_CASE(those_that_need_traces_run_on_one_of_our_own) {
  const ScratchFolder scratch;
  std::string rows = "timestamp (ms),input_length,output_length\n";
  for (int i = 0; i < 24; ++i) {
    rows += std::to_string(1'800'000 + i) + "," + std::to_string(200 + 37 * i) + ",12\n";
  }
  const std::string trace = "trace=" + scratch.write("trace.csv", rows).string();
  BOOST_TEST(short_form("niyama", {"--with", trace}).size() == 4U);
  short_form("prefix-cache", {"--with", trace, "--seeds", "1"});
}

BOOST_AUTO_TEST_CASE(those_on_weights_run_on_a_tiny_model) {
  const Words tiny{"--with", "model=" + source_path("tests/data/tiny-qwen3.5").string(), "threads=1", "input-len=8"};
  const auto with = [&](Words more) {
    more.insert(more.begin(), tiny.begin(), tiny.end());
    return more;
  };
  const Words few_windows = with({"quality.text=sampled", "quality.windows=2"});
  BOOST_TEST(short_form("streaming-llm", few_windows).size() == 1U);
  BOOST_TEST(short_form("snapkv", with({"quality.task-samples=2"})).size() == 1U);
  BOOST_TEST(
      short_form("kivi", with({"quality.text=sampled", "quality.windows=2", "quality.baseline=bf16", "num-prompts=8"}))
          .size() == 2U);
  short_form("past-the-wall", with({"quality.text=sampled", "quality.windows=2", "--part", "quality", "cpu"}));
}

BOOST_AUTO_TEST_CASE(past_the_wall_fills_its_findings) {
  const StudyFolder folder;
  short_form(folder.without_searches("past-the-wall"),
             {"--part", "search", "axes", "tuned", "--seeds", "1", "--with", "request-rate=1"});
  short_form("past-the-wall", {"--part", "costs", "--seeds", "1", "--with", "num-prompts=12"});
}

BOOST_AUTO_TEST_CASE(waves_meets_the_limits_at_a_rate_at_which_the_best_others_miss_them) {
  const StudyFolder folder;
  BOOST_REQUIRE(succeeded(folder.study(R"toml([settings]
pool-layout = "native"
input-len = 256
num-prompts = 3000
request-rate = 9.6
[sweep]
scheduler = ["waves", "vllm-v0", "sglang", "vllm-v1"]
[columns]
in_time = "p99_ttft_ms <= 2000 and p99_tpot_ms <= 150"
)toml")));
  BOOST_TEST((folder.cells("in_time") == Words{"true", "false", "false", "false"}));
}

BOOST_AUTO_TEST_SUITE_END()
