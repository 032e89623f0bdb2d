// A policy sees only what a real server could know, or its result is an oracle's.

#include <set>

#include <fmt/format.h>

#include "tests/experiments/bench.hpp"

BOOST_AUTO_TEST_SUITE(foresight)

using namespace serve;
using namespace serve::test;

const std::string varied =
    on_h100 + "--num-prompts 60 --input-len 200 --output-len 100 --range-ratio 0.9 --max-num-seqs 8 ";

bool is_oracle(const std::string& flags) { return simulate(flags).result.engine.oracle; }

BOOST_AUTO_TEST_CASE(every_request_shows_the_longest_output_as_its_limit) {
  std::set<Tokens> limits;
  const Result result = run_under(AnyScheduler(Looker{[&](Step&, const Request& r) { limits.insert(r.max_tokens); }}),
                                  varied + "--inject at=1,output-len=20");
  const auto [shortest, longest] = std::ranges::minmax(result.requests, {}, &Outcome::generated);
  BOOST_TEST((limits == std::set{longest.generated} && shortest.generated < longest.generated));
  BOOST_TEST(!result.engine.oracle);
}

BOOST_AUTO_TEST_CASE(a_limit_that_cuts_nothing_changes_nothing) {
  const std::string orca = varied + "--scheduler orca --cache-memory 200MiB ";
  const Tokens longest = simulate(orca).workload.arrivals.front().request.max_tokens;
  BOOST_TEST(metrics_of(orca) == metrics_of(orca + fmt::format("--max-tokens {}", longest)));
  BOOST_TEST(simulate(orca + "--max-tokens exact").metrics.duration < simulate(orca).metrics.duration);
}

BOOST_AUTO_TEST_CASE(an_exact_limit_makes_an_oracle_of_whoever_reads_it) {
  const std::set<std::string> readers{"orca", "static-batch", "trtllm-no-evict", "sglang",
                                      "vtc",  "sjf",          "waves",           "srpt-oracle"};
  for (const auto& scheduler : catalogue().schedulers()) {
    const std::string flags = varied + "--scheduler " + scheduler.name;
    BOOST_TEST(is_oracle(flags + " --max-tokens exact") == readers.contains(scheduler.name), scheduler.name);
    BOOST_TEST(is_oracle(varied + scheduler_flags(scheduler.name)) == (scheduler.name == "srpt-oracle"),
               scheduler.name);
  }
  Tokens sum = 0;
  const auto add_limit = [&](Step&, const Request& request) { sum += request.max_tokens; };
  const Result result = run_under(AnyScheduler(Looker{add_limit}), varied + "--max-tokens exact");
  BOOST_TEST((result.engine.oracle && sum == result.totals.generated_tokens));
  // The engine's own use of the limit is no policy's.
  BOOST_TEST(!is_oracle(varied + "--max-tokens exact --cache snapkv --set budget=100"));
  BOOST_TEST(!is_oracle(varied + "--max-tokens exact --drafter ngram --acceptance 0.5,0.2,0.1"));
}

BOOST_AUTO_TEST_CASE(a_scheduler_that_needs_predictions_is_refused_without_them) {
  const std::string sjf = varied + "--scheduler sjf ";
  BOOST_TEST(refused(bench(sjf), "--length-hints"));
  BOOST_TEST(refused(bench(sjf + "--max-tokens 1000"), "--length-hints"));
  BOOST_TEST(is_oracle(sjf + "--length-hints 0"));
  BOOST_TEST(metrics_of(sjf + "--length-hints 0") == metrics_of(sjf + "--max-tokens exact"));
  BOOST_TEST(refused(bench(varied + "--length-hints 1"), "needs a policy that reads them"));
}

BOOST_AUTO_TEST_CASE(a_hints_logarithm_errs_by_the_noise) {
  constexpr int count = 20'000;
  double sum = 0;
  double squares = 0;
  for (const Arrival& arrival :
       make_workload({.num_prompts = count, .output_len = 1000, .overlay = {.length_hints = 0.7}}).arrivals) {
    const double error = std::log(static_cast<double>(arrival.request.labels.length_hint.value_or(0)) / 1000);
    sum += error;
    squares += error * error;
  }
  BOOST_TEST(std::abs(sum / count) < 4 * 0.7 / std::sqrt(count));
  BOOST_TEST(std::abs(std::sqrt(squares / count) - 0.7) < 4 * 0.7 / std::sqrt(2 * count));
}

BOOST_AUTO_TEST_CASE(a_traces_hints_are_an_oracles_if_they_are_the_truth) {
  const ScratchFolder folder;
  const auto with_hints = [&](const char* rows) {
    const auto file = folder.write("t.csv", std::string("timestamp,input_length,output_length,length_hint\n") + rows);
    return is_oracle(on_h100 + "--scheduler sjf --trace " + file.string());
  };
  BOOST_TEST(with_hints("0,10,5,5\n0,10,9,9\n"));
  BOOST_TEST(!with_hints("0,10,5,6\n0,10,9,9\n"));
}

bool reading_makes_an_oracle(const std::string& attribute, const std::string& flags) {
  int found = 0;
  const auto read = [&](Step&, const Request& request) { found += request.attributes.text(attribute).empty() ? 0 : 1; };
  const bool oracle = run_under(AnyScheduler(Looker{read}), on_h100 + flags).engine.oracle;
  BOOST_TEST(found > 0, attribute);
  return oracle;
}

BOOST_AUTO_TEST_CASE(attributes_of_hindsight_make_an_oracle_of_whoever_reads_them) {
  const std::string agents = "--num-prompts 5 --turns 3 --tool-seconds 2 --delay-spread 1 ";
  BOOST_TEST(reading_makes_an_oracle("tool_seconds", agents));
  BOOST_TEST(!reading_makes_an_oracle("expected_tool_seconds", agents));
  BOOST_TEST(!is_oracle(on_h100 + agents + "--scheduler pin-tool-calls"));
  BOOST_TEST(!is_oracle(on_h100 + agents));

  const ScratchFolder folder;
  const std::string burst =
      "--trace " +
      folder.write("b.csv", "Timestamp,Elapsed time,Model,Request tokens,Response tokens\n5,3,GPT-4,10,20\n").string();
  BOOST_TEST(reading_makes_an_oracle("elapsed_time", burst));
  BOOST_TEST(!reading_makes_an_oracle("model", burst));
  const std::string log = "--trace " + folder
                                           .write("l.csv",
                                                  "timestamp,input_length,output_length,tool_seconds,total_tokens,pd_"
                                                  "ratio,Latency,predicted_latency\n0,10,20,1,30,0.5,2,3\n")
                                           .string();
  for (const char* attribute : {"tool_seconds", "total_tokens", "pd_ratio", "Latency", "latency"}) {
    BOOST_TEST(reading_makes_an_oracle(attribute, log), attribute);
  }
  BOOST_TEST(!reading_makes_an_oracle("predicted_latency", log));
}

/// Each step's decisions in words, and the first step in which each request ended.
struct Decisions {
  std::vector<std::string> steps;
  std::map<RequestId, std::size_t> endings;

  Decisions(const detail::BenchSettings& settings, const Workload& workload) {
    run_bench(settings, workload, catalogue().maker(settings.engine.policies), {}, [&](const StepReport& report) {
      std::string& text = steps.emplace_back(fmt::format("{} {}", seconds(report.start), report.preempted.size()));
      for (const Work& work : report.batch) {
        text += fmt::format(" {}:{}+{}", number(work.request), work.start, work.count);
      }
      for (const Outcome& outcome : report.ended) {
        endings[outcome.id] = steps.size();
      }
    });
  }
};

/// Whether all steps are the same until a request ends whose length has been changed.
bool blind_to_lengths(const std::string& flags, std::uint64_t seed) {
  const detail::BenchSettings settings = settings_from(flags);
  const Workload workload = bench_workload(settings);
  Workload other = workload;
  std::vector<RequestId> changed;
  for (std::size_t i = 20; i < other.arrivals.size(); ++i) {
    other.arrivals[i].request.output_length = 60 + random_below(seed, i, 140);
    changed.push_back(static_cast<RequestId>(i));
  }
  const Decisions first(settings, workload);
  const Decisions second(settings, other);
  std::size_t until = first.steps.size();
  for (const RequestId id : changed) {
    until = std::min({until, first.endings.at(id), second.endings.at(id)});
  }
  BOOST_TEST((until > 10 && first.steps != second.steps));
  return std::equal(first.steps.begin(), first.steps.begin() + until, second.steps.begin());
}

BOOST_AUTO_TEST_CASE(true_lengths_change_no_decision_of_a_policy_that_is_no_oracle) {
  const std::vector<std::string> others{"--cache lru", "--cache none", "--cache marconi --pool-layout vllm",
                                        "--cache arc+h2o --set budget=300 --set interval=32",
                                        "--drafter ngram --acceptance 0.5,0.3,0.1"};
  int oracle_saw = 0;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    const std::string load = fmt::format(
        "{} --seed {} --num-prompts 50 --request-rate 200 --input-len 200 --prefix-len 100 --output-len 100 "
        "--range-ratio 0.5 "
        "--max-tokens 200 --cache-memory 600MiB --tenants 3 --priorities 3 --slo-tier ttft-ms=500,tpot-ms=30 {}",
        on_h100, seed, others[seed % others.size()]);
    for (const auto& scheduler : catalogue().schedulers()) {
      const bool blind = blind_to_lengths(load + scheduler_flags(scheduler.name), seed);
      BOOST_TEST((blind || scheduler.name == "srpt-oracle"), scheduler.name << " with " << load);
      oracle_saw += blind ? 0 : 1;
    }
  }
  BOOST_TEST(oracle_saw >= 5);
}

BOOST_AUTO_TEST_SUITE_END()
