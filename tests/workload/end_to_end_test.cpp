// Workloads through `servelab bench`, on the device where a step is a second, against times worked out on paper.
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(end_to_end)

struct UnitBench {
  /// `trace` is on standard input.
  detail::Json run(const std::string& flags, const std::string& trace = {}) {
    const std::string words =
        "bench --backend sim --device unit --cache none --save-detailed --result-filename - " + flags;
    const ProgramRun outcome = run_servelab(detail::split(words, ' '), {.input = trace});
    BOOST_REQUIRE(succeeded(outcome));
    errors = outcome.errors;
    return detail::parse_json(outcome.output, "the result");
  }

  std::string errors;
};

BOOST_FIXTURE_TEST_CASE(a_job_lasts_its_turns_and_its_tool_calls, UnitBench) {
  const auto result = run("--num-prompts 2 --turns 3 --input-len 10 --output-len 5 --tool-seconds 2 --think-seconds 1");
  BOOST_TEST(result.at("mean_jct_ms") == 1000 * (3 * 5 + 2 * (2 + 1)));
  BOOST_TEST(result.at("total_input_tokens") == 2 * (10 + 25 + 40));
}

BOOST_FIXTURE_TEST_CASE(a_later_turn_reuses_the_earlier_prompt_and_output, UnitBench) {
  const auto result = run("--num-prompts 1 --turns 2 --input-len 32 --output-len 17 --model qwen2.5-7b --cache lru");
  BOOST_TEST(result.at("prefix_hit_tokens") == 32 + 16);
}

BOOST_FIXTURE_TEST_CASE(streams_are_closed_loops_and_an_injection_comes_on_time, UnitBench) {
  const auto result = run("--streams 2 --num-prompts 4 --input-len 8 --output-len 4 --inject at=3,input-len=5000");
  BOOST_TEST(result.at("start_times") == detail::Json({0, 0, 4, 4, 3}));
  BOOST_TEST(result.at("by").at("group").at("injected").at("mean_ttft_ms") == 3000);  // Three chunks.
}

BOOST_FIXTURE_TEST_CASE(tiers_set_priorities_and_targets, UnitBench) {
  const auto result =
      run("--num-prompts 20 --input-len 8 --output-len 1 --max-num-seqs 1 --scheduler vllm-v1-priority --tenants 2 "
          "--slo-tier name=slow,priority=1,ttft-ms=1 --slo-tier name=fast,priority=0,ttft-ms=20000");
  const auto& fast = result.at("by").at("tier").at("fast");
  const int count = fast.at("completed");
  BOOST_TEST(fast.at("max_ttft_ms") == 1000 * count);
  BOOST_TEST(result.at("slo_attainment") == count / 20.0);
  BOOST_TEST(result.at("by").at("tenant").size() == 2);
}

BOOST_FIXTURE_TEST_CASE(a_window_is_cut_before_time_is_scaled, UnitBench) {
  const std::string trace = "arrived_at,num_prefill_tokens,num_decode_tokens\n0,1,1\n10,2,1\n30,4,1\n14,8,1\n";
  const auto result = run("--trace - --trace-start 8 --trace-end 30 --time-scale 0.5", trace);
  BOOST_TEST(result.at("start_times") == detail::Json({1, 3}));
  BOOST_TEST(result.at("total_input_tokens") == 2 + 8);
}

BOOST_FIXTURE_TEST_CASE(what_is_dropped_or_cut_short_is_told, UnitBench) {
  const std::string trace = "Timestamp,Request tokens,Response tokens\n0,5,0\n1,5,20\n2,5,5\n";
  const auto result = run("--trace - --max-model-len 10", trace);
  BOOST_TEST(result.at("total_output_tokens") == 10);
  for (const std::string& text : {errors, result.at("notes").dump()}) {
    BOOST_TEST(contains(text, "dropped 1 of 3 requests"));
    BOOST_TEST(contains(text, "--max-model-len 10 cut 1 of 2 outputs short"));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
