// A short form of each shipped reproduction. Every claim has a control, in which the paper's baseline runs under its
// method's name, and which has to fail.
#include "tests/studies/short_forms.hpp"

BOOST_AUTO_TEST_SUITE(papers)

using namespace serve::test;

Words on_a_tiny_model(Words more) {
  more.insert(more.begin(), {"model=" + source_path("tests/data/tiny-qwen3.5").string(), "threads=1", "input-len=8",
                             "quality.text=sampled", "quality.windows=2"});
  return more;
}

BOOST_AUTO_TEST_CASE(orca) {
  check_claims({.study = "orca",
                .with = {"num-prompts=600"},
                .expected = "++",
                .control = standing_in("scheduler", {"static-batch", "orca"}, "orca", "static-batch")});
}

BOOST_AUTO_TEST_CASE(vllm) {
  check_claims({.study = "vllm",
                .with = {"num-prompts=500"},
                .expected = "+?+-",
                .control = {{R"(scheduler = "vllm-v0")", R"(scheduler = "orca", orca.reserve = "model")"}}});
}

BOOST_AUTO_TEST_CASE(sarathi_serve) {
  check_claims(
      {.study = "sarathi-serve",
       .with = {"num-prompts=300"},
       .expected = "++",
       .control = {{R"("sarathi", max-num-batched-tokens = 512)", R"("vllm-v0", max-num-batched-tokens = 8192)"}}});
}

BOOST_AUTO_TEST_CASE(sglang) {
  check_claims({.study = "sglang",
                .expected = "++++",
                .control = {{R"(prefix", cache = "lru")", R"(prefix", sglang.order = "fcfs", cache = "none")"}}});
}

BOOST_AUTO_TEST_CASE(sjf) {
  Edits control = standing_in("scheduler", {"sarathi", "fastserve", "sjf", "srpt-oracle"}, "sjf", "sarathi");
  control.emplace_back("length-hints = 1", "");
  check_claims({.study = "sjf", .with = {"num-prompts=600"}, .expected = "++", .control = control});
}

/// The bound grows with the batch, so with a small one a short run takes first come, first served beyond it.
BOOST_AUTO_TEST_CASE(vtc) {
  check_claims({.study = "vtc",
                .with = {"num-prompts=600", "max-num-seqs=8", "input-len=32", "output-len=32"},
                .expected = "++",
                .control = standing_in("scheduler", {"vllm-v0", "vtc"}, "vtc", "vllm-v0")});
}

BOOST_AUTO_TEST_CASE(marconi_gains_on_the_hybrid_alone) {
  check_claims({.study = "marconi",
                .with = {"num-prompts=100"},
                .expected = "-+--",
                .control = standing_in("cache", {"lru+every-block", "lru", "marconi"}, "marconi", "lru+every-block")});
}

BOOST_AUTO_TEST_CASE(cached_attention_gains_where_the_tiers_are_too_small) {
  check_claims({.study = "cached-attention",
                .expected = "?-?-+-",
                .control = {{"look-ahead = true", "look-ahead = false"}, {"+host:fifo+disk:fifo", ""}}});
}

/// The latency under one heavy load stands for the search, which takes minutes.
Edits in_place_of_a_search(const std::string& search, const std::string& figure) {
  return {{search, ""}, {"[sweep]", fmt::format("[columns]\ncapacity = \"{}\"\n\n[sweep]", figure)}};
}

BOOST_AUTO_TEST_CASE(infercept) {
  check_claims({.study = "infercept",
                .with = {"num-prompts=200", "request-rate=3"},
                .shortened = in_place_of_a_search(
                    "[capacity]\nmeets = \"mean_normalized_ms <= 100\"\nfrom = 0.25\nto = 32\ntolerance = 0.04",
                    "1 / mean_normalized_ms"),
                .expected = "++",
                .control = {{R"(scheduler = "infercept", cache = "lru+swap-only")",
                             R"(scheduler = "vllm-v0", cache = "none")"}}});
}

BOOST_AUTO_TEST_CASE(autellix) {
  check_claims(
      {.study = "autellix",
       .with = {"num-prompts=200", "request-rate=4"},
       .shortened = in_place_of_a_search(
           "[capacity]\nmeets = \"mean_job_normalized_ms <= 50\"\nfrom = 0.1\nto = 16\ntolerance = 0.04",
           "1 / mean_job_normalized_ms"),
       .expected = "++--",
       .control = {{R"(scheduler = "autellix", autellix.rule = "plas")", R"(scheduler = "vllm-v1", cache = "none")"},
                   {R"(scheduler = "autellix", autellix.rule = "mlfq")", R"(scheduler = "vllm-v1", cache = "none")"}}});
}

BOOST_AUTO_TEST_CASE(continuum_gains_where_the_pool_is_too_small) {
  Edits control = standing_in("scheduler", {"vllm-v1", "autellix", "continuum"}, "continuum", "vllm-v1");
  control.emplace_back(R"(series = "scheduler")", R"(series = "system")");
  check_claims({.study = "continuum",
                .with = {"num-prompts=100"},
                .shortened = {{"[0.06, 0.08, 0.09, 0.1]", "[0.06, 0.2]"}},
                .expected = "+-",
                .control = control});
}

std::string own_trace(const ScratchFolder& scratch, int requests) {
  std::string rows = "timestamp (ms),input_length,output_length\n";
  for (int i = 0; i < requests; ++i) {
    rows += fmt::format("{},{},{}\n", 1'800'000 + 200 * i, 200 + 259 * i % 2000, 10 + 13 * i % 60);
  }
  return "trace=" + scratch.write("trace.csv", rows).string();
}

BOOST_AUTO_TEST_CASE(niyama) {
  const ScratchFolder scratch;
  check_claims(
      {.study = "niyama",
       .with = {own_trace(scratch, 400)},
       .expected = "+?++",
       .control = {{R"("niyama", max-num-batched-tokens = 2560)", R"("sarathi", max-num-batched-tokens = 256)"},
                   {R"("edf")", R"("sarathi")"}}});
}

BOOST_AUTO_TEST_CASE(kivi_speeds_up_the_dense_model_alone_and_costs_quality) {
  check_claims({.study = "kivi",
                .part = "throughput",
                .with = {"num-prompts=1500"},
                .expected = "+-",
                .control = standing_in("quant", {"bf16", "kivi"}, "kivi", "bf16")});
  check_claims({.study = "kivi",
                .part = "quality",
                .with = on_a_tiny_model({"quality.baseline=bf16"}),
                .expected = "-",
                .control = standing_in("quant", {"bf16", "kv-int4", "kivi"}, "kivi", "kv-int4")});
}

BOOST_AUTO_TEST_CASE(those_without_claims_run) {
  const ScratchFolder scratch;
  short_form("prefix-cache", {"--with", own_trace(scratch, 24), "--seeds", "1"});
  Words flags = on_a_tiny_model({"--part", "quality", "cpu"});
  flags.insert(flags.begin(), "--with");
  short_form("past-the-wall", flags);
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
