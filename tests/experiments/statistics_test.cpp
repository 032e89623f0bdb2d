// An interval comes from independent samples, a capacity is a steady state, and a bottleneck is one if relieving it
// helps.

#include <fmt/format.h>

#include "tests/experiments/bench.hpp"
#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(statistics)

using namespace serve;
using namespace serve::test;

/// One seat, a second a step and two steps a request: it serves exactly half a request a second.
const std::string one_seat = "[settings]\ndevice = 'unit'\nmodel = 'qwen2.5-7b'\nmax-num-seqs = 1\n";

BOOST_AUTO_TEST_CASE(a_capacity_is_what_the_engine_sustains_however_loose_the_limit) {
  const StudyFolder folder;
  BOOST_REQUIRE(succeeded(folder.study(one_seat + R"toml(input-len = 4
output-len = 2
[sweep]
num-prompts = [20, 8000]
max-concurrency = [0, 1]  # What the client holds back is in no latency.
[capacity]
meets = "p99_ttft_ms <= 3600000"
from = 0.2
)toml")));
  BOOST_TEST(folder.numbers("capacity").size() == 4U);
  for (const double capacity : folder.numbers("capacity")) {
    BOOST_TEST(std::abs(capacity / 0.5 - 1) < 0.04, capacity);
  }
}

BOOST_AUTO_TEST_CASE(a_search_does_not_go_by_num_prompts) {
  const StudyFolder folder;
  BOOST_REQUIRE(succeeded(folder.study(R"toml([settings]
device = "h100"
model = "llama-3.1-8b"
input-len = 1155
output-len = 211
input-spread = 1
output-spread = 1
num-prompts = 200
[capacity]
meets = "p99_ttft_ms <= 2000 and p99_tpot_ms <= 100"
from = 10
to = 100
)toml")));
  const double capacity = folder.numbers("capacity").at(0);
  const auto p99_ttft_at = [](double rate) {
    const std::string load =
        "--input-len 1155 --output-len 211 --input-spread 1 --output-spread 1 --num-prompts 40000 --seed 9";
    return simulate(fmt::format("--device h100 --model llama-3.1-8b {} --request-rate {}", load, rate))
        .metrics.ttft.percentile(99);
  };
  BOOST_TEST((p99_ttft_at(0.95 * capacity) < 2 && p99_ttft_at(1.05 * capacity) > 2), capacity);
}

BOOST_AUTO_TEST_CASE(a_search_that_does_not_settle_gives_no_capacity) {
  const StudyFolder folder;
  const ProgramRun run =
      folder.study(one_seat + "input-len = 4\noutput-len = 2\n[capacity]\nmeets = 'true'\nmax-prompts = 2000\n");
  BOOST_TEST((succeeded(run) && contains(run.errors, "had not settled") && folder.numbers("capacity").empty()));
}

BOOST_AUTO_TEST_CASE(a_short_trace_is_repeated_and_its_capacity_is_in_requests_a_second) {
  const StudyFolder folder;
  std::string rows = "timestamp,input_length,output_length\n";
  for (int i = 0; i < 50; ++i) {
    rows += fmt::format("{},4,2\n", 10'000 * i);
  }
  folder.write("t.csv", rows);
  // The limit is so loose that 50 requests meet it at any rate, and so do 100.
  const std::string search = one_seat + "trace = 't.csv'\n[capacity]\nmeets = 'p99_ttft_ms <= 250000'\n";
  for (const char* vary : {"from = 0.2\n", "vary = 'time-scale'\nfrom = 1\nto = 0.01\n"}) {
    BOOST_REQUIRE(succeeded(folder.study(search + vary)));
    const double rate = folder.numbers("capacity_requests_per_s").at(0);
    BOOST_TEST((rate > 0.45 && rate < 0.52), vary << rate);
  }
}

BOOST_AUTO_TEST_CASE(each_lap_of_a_trace_has_its_own_prefixes_and_jobs) {
  const ScratchFolder folder;
  const std::string trace = folder.write(
      "t.jsonl", R"({"timestamp": 0, "input_length": 600, "output_length": 2, "hash_ids": [1, 2], "conversation": 7}
{"timestamp": 1000, "after": 0, "input_length": 600, "output_length": 2, "hash_ids": [1, 3], "conversation": 7})");
  const detail::BenchRun run = simulate(on_h100 + "--repeat-trace true --num-prompts 5 --trace " + trace);
  BOOST_TEST((run.metrics.prefix_hit_tokens == 2 * 512 && run.metrics.jct.count() == 3));
  BOOST_TEST((run.workload.arrivals[3].after == 2 && run.workload.arrivals[4].at == Duration{4}));
}

BOOST_AUTO_TEST_CASE(a_warm_up_and_a_drain_are_left_out) {
  // Request n is sent at second n + 1, has its first token at 2n + 2, and ends a second later.
  const Metrics metrics =
      simulate(
          "--device unit --max-num-seqs 1 --num-prompts 10 --request-rate 1 --burstiness inf --input-len 4 "
          "--output-len 2 --warm-up 0.2 --drain 0.3")
          .metrics;
  BOOST_TEST((metrics.completed == 5 && metrics.ttft.percentile(0) == 3 && metrics.ttft.max() == 7));
  BOOST_TEST((metrics.duration == 10 && metrics.request_throughput() == 0.5 && metrics.itl.count() == 5));
  BOOST_TEST(refused(bench("--warm-up 0.5 --drain 0.5"), "leave no request"));
  BOOST_TEST(refused(bench("--warm-up 0.1 --num-prompts 200"), "200 of these 200 requests start together"));
  BOOST_TEST(refused(bench("--drain 0.1 --num-prompts 200 --max-concurrency 64"), "need a steady load"));
  BOOST_TEST(succeeded(bench("--drain 0.1 --num-prompts 200 --max-concurrency 16")));
}

BOOST_AUTO_TEST_CASE(seeds_that_draw_nothing_are_one_sample) {
  const StudyFolder folder;
  folder.write("t.csv", "timestamp,input_length,output_length\n0,400,20\n10,900,30\n");
  BOOST_REQUIRE(succeeded(folder.study(R"toml(seeds = 3
[settings]
trace = "t.csv"
[[claim]]
text = "An effect too small to count"
ours = "1.000009"
published = 2
[[claim]]
text = "An interval of 1.30 +- 0.34"
ours = "1.3 + (seed - 1) * 0.137"
published = 1.3
[[claim]]
text = "A small effect that is meant to count"
ours = "1.01"
published = 2
least-effect = 0.005
)toml")));
  using Texts = std::vector<std::string>;
  BOOST_TEST((folder.cells("verdict", "claims.csv") == Texts{"not reproduced", "inconclusive", "same direction"}));
  BOOST_TEST(folder.cells("margin", "claims.csv").at(0).empty());
  BOOST_TEST(contains(folder.text("report.html"), "one sample and has no interval"));
}

BOOST_AUTO_TEST_CASE(tenants_whose_names_differ_in_case_stay_apart) {
  const StudyFolder folder;
  folder.write(
      "t.csv",
      "timestamp,input_length,output_length,tenant\n0,9,1,Alice\n0,9,2,alice\n0,9,4,a-b\n0,9,8,a_b\n0,9,16,Bob\n");
  BOOST_REQUIRE(succeeded(folder.study(R"toml([settings]
trace = "t.csv"
[columns]
upper = "by.tenant.Alice.total_output_tokens"
lower = "sum(output_tokens in requests where tenant == 'alice')"
)toml")));
  for (const char* name : {"Alice", "alice", "a-b", "a_b", "bob"}) {
    BOOST_TEST(contains(folder.text("results.csv"), fmt::format(",by.tenant.{}.total_output_tokens,", name)));
  }
  BOOST_TEST((folder.numbers("upper").at(0) == 1 && folder.numbers("lower").at(0) == 2));
}

BOOST_AUTO_TEST_CASE(a_rate_of_jobs_says_so) {
  const StudyFolder folder;
  const std::string sweep = "num-prompts = 4\n[sweep]\nrequest-rate = [1, 2]\n[[figure]]\ny = 'duration'\n";
  BOOST_REQUIRE(succeeded(folder.study("[settings]\nturns = 3\n" + sweep)));
  BOOST_TEST(contains(folder.text("figures/figure-1.gp"), "Offered load (jobs/s)"));
  BOOST_TEST(folder.numbers("arrival_rate").at(1) == 6.0, boost::test_tools::tolerance(1e-9));
  BOOST_REQUIRE(succeeded(folder.study("[settings]\nstreams = 2\n" + sweep)));
  BOOST_TEST(contains(folder.text("figures/figure-1.gp"), "Offered load (requests/s)"));
}

BOOST_AUTO_TEST_CASE(a_bottleneck_is_named_only_if_relieving_it_helps) {
  const auto finding = [](const std::string& flags) { return result_of(flags).at("bottleneck").get<std::string>(); };
  const std::string flood = "--num-prompts 600 --input-len 256 --output-len 128 --range-ratio 0.5 ";
  BOOST_TEST(contains(finding(flood + "--cache-memory 512MiB"), "The bottleneck is cache memory"));
  BOOST_TEST(contains(finding(flood + "--max-num-seqs 4"), "The bottleneck is --max-num-seqs"));
  for (const char* flags : {"--request-rate 12", "--cache-memory 512MiB --no-test-bottleneck"}) {
    const std::string text = finding(flood + flags);
    BOOST_TEST((contains(text, "waiting for cache memory") && !contains(text, "bottleneck")), text);
  }
}

BOOST_AUTO_TEST_SUITE_END()
