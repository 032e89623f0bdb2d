// Traces as other benchmarks and simulators write them. Each case names the source of its rule.
#include <fmt/format.h>

#include "src/workload/trace/sheet.hpp"
#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

std::string at_times(const std::vector<std::string>& times) {
  std::string text;
  for (const std::string& time : times) {
    text += fmt::format("{{\"timestamp\": {}, \"input_length\": 1, \"output_length\": 1}}\n", time);
  }
  return text;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(other_tools)

BOOST_AUTO_TEST_CASE(unix_times_are_read_in_each_unit_and_format) {
  for (const std::string zeros : {"", "000", "000000", "000000000"}) {
    BOOST_TEST(outline(replay(at_times({"1700000000" + zeros, "1700000010" + zeros}))) == "0:1:1 10:1:1");
    const std::string rows = fmt::format("1700000000{0},1,1\n1700000010{0},1,1\n", zeros);
    for (const char* header :
         {"arrived_at,num_prefill_tokens,num_decode_tokens\n", "Timestamp,Request tokens,Response tokens\n"}) {
      BOOST_TEST(outline(replay(header + rows)) == "0:1:1 10:1:1");
    }
  }
}

BOOST_AUTO_TEST_CASE(a_time_that_a_log_or_a_spreadsheet_has_spoilt_is_not_replayed_in_silence) {
  BOOST_TEST(refuses_trace(at_times({"1700000000.5", "0", "1700000010"}), ":2: timestamp: '0' is over 20 years"));
  BOOST_TEST(refuses_trace(at_times({"1700000000000", "1700000010"}), ":2: timestamp: '1700000010' is over 20 years"));
  BOOST_TEST(refuses_trace(at_times({"\"1970-01-01\"", "\"2024-01-01\""}), "is over 20 years"));
  BOOST_TEST(outline(replay(at_times({"0", "500000000", "1500000000"}))) == "0:1:1 500000:1:1 1500000:1:1");
  const std::string header = "TIMESTAMP,ContextTokens,GeneratedTokens\n";
  BOOST_TEST(refuses_trace(header + "1.70016E+12,1,1\n", "has been rounded"));
  BOOST_TEST(refuses_trace(header + "45246.7634,1,1\n", "a spreadsheet's days"));
  BOOST_TEST(replay(at_times(std::vector<std::string>(6, "\"11/16/2023 18:19\""))).notes.size() == 1);
}

BOOST_AUTO_TEST_CASE(a_gateways_log_has_failures_and_parts_of_text) {
  const std::string names = "--trace-columns timestamp=at,input_length=in,output_length=out";
  BOOST_TEST(outline(replay("at,in,out\n0,1,1\n1000,2,0\n2000,3,1\n", names)) == "0:1:1 2:3:1");
  BOOST_TEST(outline(replay(R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "12345678"}]},
                                             {"role": "assistant", "content": "1234"}]})")) == "0:2:1");
}

BOOST_AUTO_TEST_CASE(a_speaker_of_an_unknown_name_is_whoever_the_chat_waits_for) {
  for (const auto& [user, model] : {std::pair{"Human ", "GPT."}, {"customer", "gpt"}, {"human", "agent"}, {"a", "b"}}) {
    const std::string chat = fmt::format(R"({{"conversations": [{{"from": "system", "value": "1234"}},
        {{"from": "{}", "value": "1234"}}, {{"from": "{}", "value": "123456789012"}}]}})",
                                         user, model);
    BOOST_TEST(outline(replay(chat)) == "0:2:3");
  }
}

// RFC 3339, section 5.8
BOOST_AUTO_TEST_CASE(a_leap_second_is_a_time) {
  BOOST_TEST(outline(replay(at_times({"\"1990-12-31T23:59:59Z\"", "\"1990-12-31T23:59:60.5Z\""}))) == "0:1:1 1.5:1:1");
}

// guidellm/data/deserializers/trace_common.py takes `timestamp` in seconds.
BOOST_AUTO_TEST_CASE(times_that_are_likelier_seconds_are_refused_until_a_unit_is_given) {
  const std::string halves = at_times({"0", "0.5", "1.0"});
  BOOST_TEST(refuses_trace(halves, "--trace-time-unit"));
  BOOST_TEST(refuses_trace(at_times({"0", "1", "1", "3", "5", "6", "9"}), "--trace-time-unit"));
  BOOST_TEST(outline(replay(halves, "--trace-time-unit s")) == "0:1:1 0.5:1:1 1:1:1");
  BOOST_TEST(outline(replay(halves, "--trace-time-unit ms")) == "0:1:1 0.0005:1:1 0.001:1:1");
  BOOST_TEST(outline(replay("{\"format_version\": 1}\n" + halves)) == "0:1:1 0.0005:1:1 0.001:1:1");
  BOOST_TEST(outline(replay(at_times({"0", "500.5"}))) == "0:1:1 0.5005:1:1");
  BOOST_TEST(refuses_trace("{\"format_version\": 1}\n" + halves, "another unit", "--trace-time-unit s"));
  BOOST_TEST(refuses_trace(at_times({"\"2024-01-01\""}), "is a date", "--trace-time-unit s"));
}

// RFC 4180 has no comments.
BOOST_AUTO_TEST_CASE(a_row_with_the_headers_shape_is_data) {
  const Workload workload = replay(
      "tenant,timestamp,input_length,output_length\n//host/a,0,1,1\n# 1 fan,1000,2,1\n"
      "# a remark, with, three, commas\n// \"and an open quote\nb,2000,3,1\n");
  BOOST_TEST(outline(workload) == "0:1:1 1:2:1 2:3:1");
  BOOST_TEST(workload.arrivals[1].request.labels.tenant == "# 1 fan");
  BOOST_TEST(outline(replay("timestamp,input_length,output_length\n0,1,1\n# 1000,2,1\n")) == "0:1:1");
}

// aiperf/timing/strategies/fixed_schedule.py
BOOST_AUTO_TEST_CASE(a_turn_of_aiperf_follows_its_sessions_last) {
  const Workload workload = replay(R"(
    {"session_id": "a", "timestamp": 0, "input_length": 1, "output_length": 1}
    {"session_id": "b", "timestamp": 100, "delay": 5, "input_length": 1, "output_length": 1}
    {"session_id": "a", "delay": 2000, "input_length": 1, "output_length": 1}
    {"session_id": "a", "input_length": 1, "output_length": 1}
    {"session_id": "b", "timestamp": 900, "delay": 7000, "input_length": 1, "output_length": 1})");
  std::string links;
  for (const Arrival& arrival : workload.arrivals) {
    links += fmt::format("{}+{} ", arrival.after.value_or(-1), seconds(arrival.delay));
  }
  BOOST_TEST(links == "-1+0 -1+0 0+2 2+0 1+0 ");
  BOOST_TEST(workload.arrivals[3].request.labels.turn == 2);
}

// Vidur's ids are of whole blocks, and go on through the output.
BOOST_AUTO_TEST_CASE(vidurs_blocks_are_shared) {
  const Workload workload = replay(
      "arrived_at,num_prefill_tokens,num_decode_tokens,block_hash_ids,block_size\n"
      "0,70,30,\"[1, 2, 3, 4, 5, 6]\",16\n1,70,1,\"[1, 2, 3, 9]\",16\n"
      "2,120,1,\"[1, 2, 3, 4, 5, 6, 7]\",16\n");
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[1]) == 48);
  const std::vector<TokenId> next_turn = tokens_of(workload.arrivals[2].request.prompt);
  BOOST_CHECK(tokens_of(workload.arrivals[0].request.forced_output) ==
              std::vector(next_turn.begin() + 70, next_turn.begin() + 96));
}

BOOST_AUTO_TEST_CASE(a_chat_is_read_by_role) {
  const auto chat = [](const std::vector<std::pair<const char*, int>>& turns, const char* role = "from",
                       const char* text = "value") {
    std::string messages;
    for (const auto& [from, tokens] : turns) {
      messages += fmt::format(R"({}{{"{}": "{}", "{}": "{}"}})", messages.empty() ? "" : ",", role, from, text,
                              std::string(4UL * tokens, 'x'));
    }
    return outline(replay(R"({"conversations": [)" + messages + "]}"));
  };
  BOOST_TEST(chat({{"system", 10}, {"human", 20}, {"gpt", 100}}) == "0:30:100");
  BOOST_TEST(chat({{"gpt", 5}, {"human", 20}, {"human", 1}, {"gpt", 100}, {"human", 7}}) == "0:26:100");
  BOOST_TEST(chat({{"system", 10}, {"user", 20}, {"assistant", 100}}, "role", "content") == "0:30:100");
  BOOST_TEST(chat({{"Ann", 20}, {"Bob", 100}}) == "0:20:100");
}

BOOST_AUTO_TEST_CASE(llmservingsim_has_nanoseconds_and_token_ids) {
  const Workload workload = replay(R"(
    {"input_toks": 3, "output_toks": 2, "arrival_time_ns": 1000000000, "input_tok_ids": [7, 8, 9], "output_tok_ids": [1, 2]}
    {"input_toks": 4, "output_toks": 1, "arrival_time_ns": 1500000000, "input_tok_ids": [7, 8, 5, 5]})");
  BOOST_TEST(outline(workload) == "0:3:2 0.5:4:1");
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[1]) == 2);
}

BOOST_AUTO_TEST_CASE(a_log_with_names_of_its_own_is_mapped) {
  const std::string log = "timestamp,Start (s),prompt,answer\n9000,1,10,2\n9001,3,20,4\n";
  const std::string lengths = "--trace-columns input_length=prompt,output_length=answer,timestamp=";
  BOOST_TEST(refuses_trace(log, "--trace-columns"));
  BOOST_TEST(outline(replay(log, lengths + "start_s")) == "0:10:2 2:20:4");
  BOOST_TEST(refuses_trace(log, "no column 'begin'", lengths + "begin"));
  BOOST_TEST(refuses_trace(log, "ours comes first", "--trace-columns prompt=input_length"));
}

BOOST_AUTO_TEST_CASE(too_many_rows_are_refused_as_they_pass_by) {
  detail::traces::RowCounter count("trace");
  std::string piece;
  for (int row = 0; row < 100'000; ++row) {
    piece += "1\n";
  }
  count("timestamp,input_length\r\n\r\n  1,\n");
  for (std::size_t rows = 0; rows < detail::traces::max_trace_rows; rows += 100'000) {
    count(piece);
  }
  BOOST_TEST(refuses([&] { count("1"); }, "trace: more than 50000000 rows"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
