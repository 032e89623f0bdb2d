#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "src/workload/flags.hpp"
#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

/// Five standard deviations of a binomial count.
bool is_plausible(int count, int trials, double chance) {
  return std::abs(count - trials * chance) < 5 * std::sqrt(trials * chance * (1 - chance));
}

boost::test_tools::predicate_result refuses_flags(const std::string& flags, const std::string& part) {
  return refuses([&] { workload_from(flags); }, part);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(synthetic)

BOOST_AUTO_TEST_CASE(a_spread_of_one_gives_exponential_lengths) {
  constexpr int count = 20'000;
  const Workload workload = workload_from(
      "--num-prompts 20000 --input-len 1000 --input-spread 1 --max-input-len 3000 --output-len 500 --output-spread 1");
  const auto count_if = [&](const auto& holds) {
    return static_cast<int>(std::ranges::count_if(workload.arrivals, holds, &Arrival::request));
  };
  // An exponential exceeds k times its mean with the chance exp(-k).
  BOOST_TEST(is_plausible(count_if([](const auto& one) { return one.prompt.size() > 1000; }), count, std::exp(-1)));
  BOOST_TEST(is_plausible(count_if([](const auto& one) { return one.prompt.size() == 3000; }), count, std::exp(-3)));
  BOOST_TEST(is_plausible(count_if([](const auto& one) { return one.output_length > 1000; }), count, std::exp(-2)));
  BOOST_TEST(count_if([](const auto& one) { return one.prompt.size() < 1 || one.prompt.size() > 3000; }) == 0);
}

BOOST_AUTO_TEST_CASE(the_default_is_vllms_flood_of_private_prompts) {
  const Workload workload = make_workload({});
  BOOST_TEST(workload.arrivals.size() == 1000U);
  BOOST_TEST(outline(workload).ends_with(" 0:1024:128 0:1024:128"));
  BOOST_TEST(workload.arrivals[0].request.ignore_eos);
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[1]) == 0);
  BOOST_TEST(shared_prefix(workload.arrivals[0], make_workload({}).arrivals[0]) == 1024);
  BOOST_TEST(shared_prefix(workload.arrivals[0], make_workload({.seed = 1}).arrivals[0]) == 0);
  BOOST_TEST(workload_from("--max-concurrency 7").max_concurrency == 7);
  BOOST_TEST(outline(workload_from("--num-prompts 1 --random-input-len 5 --random_output_len 2 --random-prefix-len 4 "
                                   "--random-range-ratio 0 --request-rate inf")) == "0:9:2");
}

BOOST_AUTO_TEST_CASE(a_prefix_is_shared_within_its_group_only) {
  const Workload workload = workload_from("--num-prompts 30 --input-len 5 --prefix-len 20 --prefix-groups 3");
  std::set<double> groups;
  for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
    const double group = workload.arrivals[i].request.labels.attributes.number("prefix_group", -1);
    groups.insert(group);
    for (std::size_t j = 0; j < i; ++j) {
      const bool together = workload.arrivals[j].request.labels.attributes.number("prefix_group") == group;
      BOOST_TEST(shared_prefix(workload.arrivals[i], workload.arrivals[j]) == (together ? 20 : 0));
    }
  }
  BOOST_TEST((groups == std::set<double>{0, 1, 2}));
}

BOOST_AUTO_TEST_CASE(a_later_turn_holds_the_whole_conversation_and_follows_the_tool_call) {
  for (int seed = 0; seed < 20; ++seed) {
    const Workload workload = workload_from(
        "--num-prompts 6 --request-rate 2 --input-len 30 --output-len 10 --range-ratio 0.5 --prefix-len 8 --turns 1 "
        "--max-turns 5 --turn-len 4 --tool-seconds 2 --delay-spread 1 --max-tokens 11 --tenants 50 --seed " +
        std::to_string(seed));
    std::int64_t conversations = 1;
    for (std::int64_t i = 1; i < std::ssize(workload.arrivals); ++i) {
      const Submission& earlier = workload.arrivals[i - 1].request;
      const Arrival& arrival = workload.arrivals[i];
      const Labels& labels = arrival.request.labels;
      BOOST_TEST(earlier.labels.attributes.has("tool_seconds") == arrival.after.has_value());
      if (!arrival.after) ++conversations;
      BOOST_TEST(labels.conversation.value_or(-1) == conversations - 1);
      BOOST_TEST(labels.turn == (arrival.after ? earlier.labels.turn + 1 : 0));
      if (!arrival.after) continue;

      BOOST_TEST(*arrival.after == i - 1);
      BOOST_TEST(seconds(arrival.delay) == earlier.labels.attributes.number("tool_seconds"));
      BOOST_TEST(labels.tenant == earlier.labels.tenant);
      BOOST_TEST(earlier.forced_output.size() == std::min<Tokens>(earlier.output_length.value_or(-1), 11));
      std::vector<TokenId> history = tokens_of(earlier.prompt);
      std::ranges::copy(tokens_of(earlier.forced_output), std::back_inserter(history));
      BOOST_TEST(shared_prefix(arrival, {.request = {.prompt = history}}) == std::ssize(history));
      BOOST_TEST(std::abs(arrival.request.prompt.size() - std::ssize(history) - 4) <= 2);
    }
    BOOST_TEST(conversations == 6);
  }
}

BOOST_AUTO_TEST_CASE(pauses_have_their_mean_and_spread_and_are_not_announced) {
  for (const double spread : {0.0, 0.5, 1.0, 2.0}) {
    const Workload workload =
        make_workload({.num_prompts = 20'000, .turns = 2, .think_seconds = 3, .delay_spread = spread});
    double sum = 0;
    double squares = 0;
    for (const Arrival& arrival : workload.arrivals) {
      sum += seconds(arrival.delay);
      squares += seconds(arrival.delay) * seconds(arrival.delay);
    }
    const double mean = sum / 20'000;
    BOOST_TEST(std::abs(mean - 3) <= 5 * 3 * spread / std::sqrt(20'000));
    BOOST_TEST(std::abs(std::sqrt(squares / 20'000 - mean * mean) / mean - spread) <= 0.05 * spread);
    BOOST_TEST(!workload.arrivals[0].request.labels.attributes.has("tool_seconds"));
  }
}

BOOST_AUTO_TEST_CASE(injected_prompts_do_not_wait_for_the_streams) {
  const Workload workload = workload_from(
      "--streams 6 --num-prompts 30 --input-len 8 --output-len 64 --inject at=3,count=2,input-len=5408,output-len=32 "
      "--inject at=9,group=late");
  BOOST_TEST(workload.max_concurrency == 0);
  BOOST_TEST(outline(workload).ends_with(" 0:8:64 3:5408:32 3:5408:32 9:8:64"));
  BOOST_REQUIRE(workload.arrivals.size() == 33U);
  for (int i = 0; i < 33; ++i) {
    const Arrival& arrival = workload.arrivals[i];
    BOOST_TEST(arrival.after.value_or(-1) == (i >= 6 && i < 30 ? i - 6 : -1));
    BOOST_TEST(arrival.request.labels.attributes.text("group") == (i < 30   ? "background"
                                                                   : i < 32 ? "injected"
                                                                            : "late"));
    if (i != 30) BOOST_TEST(shared_prefix(arrival, workload.arrivals[30]) == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_stream_of_conversations_waits_for_the_last_turn) {
  const Workload workload = workload_from("--streams 2 --num-prompts 3 --turns 2 --think-seconds 0.5");
  BOOST_TEST(workload.arrivals.at(4).after.value_or(-1) == 1);
  BOOST_TEST(seconds(workload.arrivals.at(4).delay) == 0.5);
  BOOST_TEST(!workload.arrivals.at(2).after);
}

BOOST_AUTO_TEST_CASE(the_overlay_keeps_its_shares_and_changes_nothing_else) {
  const std::string load = "--num-prompts 11000 --range-ratio 0.5 --request-rate 9";
  const Workload workload = workload_from(load +
                                          " --tenants 3 --tenant-skew 1 --priorities 2 --slo-tier share=3,ttft-ms=500 "
                                          "--slo-tier name=batch,e2el-ms=60000,priority=9");
  BOOST_TEST(outline(workload) == outline(workload_from(load)));
  std::map<std::string, int> counts;
  for (const Arrival& arrival : workload.arrivals) {
    const Labels& labels = arrival.request.labels;
    ++counts[labels.tenant];
    ++counts[std::to_string(labels.priority)];
    const bool batch = labels.attributes.text("tier") == "batch";
    BOOST_REQUIRE(batch == (labels.priority == 9));
    BOOST_REQUIRE(labels.slo.ttft == (batch ? forever : Duration{0.5}));
    BOOST_REQUIRE(labels.slo.e2el == (batch ? Duration{60} : forever));
  }
  const std::map<std::string, double> shares{{"tenant-0", 6.0 / 11}, {"tenant-1", 3.0 / 11}, {"tenant-2", 2.0 / 11},
                                             {"0", 0.375},           {"1", 0.375},           {"9", 0.25}};
  for (const auto& [label, share] : shares) {
    BOOST_TEST(is_plausible(counts[label], 11'000, share), label << ": " << counts[label]);
  }
}

BOOST_AUTO_TEST_CASE(a_limit_changes_no_true_length) {
  const Workload exact = workload_from("--num-prompts 50 --range-ratio 0.5 --max-tokens exact");
  const Workload limited = workload_from("--num-prompts 50 --range-ratio 0.5 --max-tokens 150");
  for (std::size_t i = 0; i < 50; ++i) {
    const Submission& request = limited.arrivals[i].request;
    BOOST_TEST(request.max_tokens == 150);
    BOOST_TEST(request.output_length.value_or(-1) == exact.arrivals[i].request.max_tokens);
  }
}

BOOST_AUTO_TEST_CASE(lists_read_back_as_they_were_set) {
  const std::string injection = "at=0.1,count=2,input-len=7,output-len=3,group=g";
  const std::string tier = "name=a,share=0.3,ttft-ms=0.7,tpot-ms=33.3,e2el-ms=1001,priority=-1";
  WorkloadOptions options = options_from("--inject " + injection + " --slo-tier " + tier);
  detail::Flags flags;
  detail::add_workload_flags(flags, options);
  BOOST_TEST(flags.find("inject").get().at(0) == injection);
  BOOST_TEST(flags.find("slo-tier").get().at(0) == tier);
}

BOOST_AUTO_TEST_CASE(mistakes_name_their_flag) {
  BOOST_TEST(refuses_flags("--range-ratio 1", "--range-ratio must be below 1"));
  BOOST_TEST(refuses_flags("--input-len 1 --range-ratio 0.5", "allows an empty prompt"));
  BOOST_TEST(refuses_flags("--request-rate 0", "--request-rate: 0 is below"));
  BOOST_TEST(refuses_flags("--turns 3 --max-turns 2", "--max-turns is below --turns"));
  BOOST_TEST(refuses_flags("--num-prompts 2000 --turns 10000", "requests or more; the limit is 10000000"));
  BOOST_TEST(refuses_flags("--num-prompts 900 --turns 10000", "earlier turns in all"));
  BOOST_TEST(refuses_flags("--inject count=10000000", "--inject makes 10001000 requests"));
  BOOST_TEST(refuses_flags("--inject at=3,cuont=2", "did you mean 'count'"));
  BOOST_TEST(refuses_flags("--inject at=3,at=4", "at is given twice"));
  BOOST_TEST(refuses_flags("--inject at=inf", "--inject: at: inf is above"));
  BOOST_TEST(refuses_flags("--slo-tier fast", "'fast' is not KEY=VALUE"));
  BOOST_TEST(refuses_flags("--slo-tier share=0", "every share is 0"));
  BOOST_TEST(refuses_flags("--time-scale 2", "--time-scale needs --trace"));
  BOOST_TEST(refuses_flags("--trace t.csv --turns 2", "--turns describes made-up requests"));
  BOOST_TEST(refuses([] { make_workload({.num_prompts = -1}); }, "--num-prompts: -1 is below"));
  BOOST_TEST(refuses([] { make_workload({.injections = {{.count = -1}}}); }, "--inject: count: -1 is below"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
