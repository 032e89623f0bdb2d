// The schedulers that swap or hold, against what their papers' rules give on paper. A job is {prompt, output, arrival}.

#include <serve/policy/blocks/time_to_live.hpp>

#include "tests/policies/paper.hpp"

BOOST_AUTO_TEST_SUITE(agents)

using namespace serve;
using namespace serve::test;

constexpr Bytes ample = Bytes{1} << 30;

Labels of_program(std::int64_t program) { return {.conversation = program}; }

double counter(const Result& result, const std::string& key) {
  const auto found = std::ranges::find(result.measurements, key, &Measurement::key);
  BOOST_TEST_REQUIRE((found != result.measurements.end()), key);
  return found->value;
}

BOOST_AUTO_TEST_CASE(fastserve_swaps_for_a_newcomer_only_with_a_host) {
  Desk desk{.scheduler = "fastserve", .pages = 10, .settings = {{"quantum", "1"}}};
  const std::vector<Job> jobs{{4, 6}, {6, 1, 3}};
  BOOST_TEST(desk.schedule(jobs) == "a4|a1|a1|a1|a1|a1|b6");
  desk.host_memory = ample;
  const Result result = desk.run(jobs);
  BOOST_TEST((result.requests[1].end < result.requests[0].end));
  BOOST_TEST(result.totals.traffic.swapped_out_tokens == 6);
  BOOST_TEST(result.requests[0].recomputed_tokens == 0);
}

/// Program 1 has had four calls at once of 3 s each, and program 2 one of 7 s. Then each of three programs calls.
BOOST_AUTO_TEST_CASE(autellix_goes_by_the_sum_of_calls_or_by_their_longest_chain) {
  std::vector<Job> jobs(4, {1, 3, 0, of_program(1)});
  jobs.push_back({1, 7, 0, of_program(2)});
  for (const std::int64_t program : {2, 1, 3}) {
    jobs.push_back({4, 1, 30, of_program(program)});
  }
  for (const auto& [rule, order] : {std::pair{"plas", "h4|f4|g4"}, {"atlas", "h4|g4|f4"}, {"mlfq", "f4|g4|h4"}}) {
    const Desk desk{.scheduler = "autellix", .seats = 1, .settings = {{"rule", rule}, {"quantum", "1"}}};
    BOOST_TEST(desk.schedule(jobs).ends_with(order), rule << ": " << desk.schedule(jobs));
  }
}

/// Of the calls, 60% take 1 s and the others 10 s. So holding for 1 s gains 0.6 x benefit - 1, and for 10 s benefit
/// - 10.
BOOST_AUTO_TEST_CASE(continuum_holds_for_as_long_as_pays_best) {
  TimeToLive ttl;
  BOOST_TEST(seconds(ttl.best("grep", Duration(5))) == std::log(5.0));  // Its rule for a cold start.
  for (int call = 0; call < 200; ++call) {
    ttl.saw_call("grep", Duration(call % 5 < 3 ? 1 : 10));
  }
  BOOST_TEST(seconds(ttl.best("grep", Duration(1.5))) == 0);
  BOOST_TEST(seconds(ttl.best("grep", Duration(22))) == 1);
  BOOST_TEST(seconds(ttl.best("grep", Duration(23))) == 10);
  ttl.saw_wait(Duration(21.5));
  BOOST_TEST(seconds(ttl.best("grep", Duration(1.5))) == 10);
}

/// a calls a tool and comes back as d. Meanwhile b runs, and c would fit only in a's place.
const std::vector<Job> tool_call{
    {8, 1, 0, of_program(1), 8, 1, "grep"}, {1, 6, 0}, {10, 1, 2}, {9, 1, 3, of_program(1), 8, 1}};

BOOST_AUTO_TEST_CASE(continuum_keeps_a_newcomer_out_during_a_tool_call) {
  Desk desk{.scheduler = "continuum", .cache = "lru", .pages = 16, .settings = {{"ttl", "5"}}};
  BOOST_TEST(desk.schedule(tool_call) == "a8 b1|b1|b1|b1 d1|b1 c10|b1");
  desk.settings["ttl"] = "0";
  BOOST_TEST(desk.run(tool_call).requests[3].prefix_hit_tokens < 8);
}

/// On this device a recompute takes no time beside others' steps, so keeping wastes more as soon as time has passed.
BOOST_AUTO_TEST_CASE(infercept_swaps_a_pause_out_if_it_can_and_else_lets_it_go) {
  Desk desk{.scheduler = "infercept", .cache = "lru", .pages = 16};
  const Result without = desk.run(tool_call);
  BOOST_TEST((counter(without, "infercept.let_go") == 1 && without.requests[3].prefix_hit_tokens < 8));
  desk.cache = "lru+swap-only";
  desk.host_memory = ample;
  const Result with = desk.run(tool_call);
  BOOST_TEST((counter(with, "infercept.swapped") == 1 && with.requests[3].prefix_hit_tokens == 8));
}

BOOST_AUTO_TEST_SUITE_END()
