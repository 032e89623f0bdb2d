// Traces as people save them, and with the mistakes that they make.
#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/workload/trace/entries.hpp"
#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

const std::string azure = "TIMESTAMP,ContextTokens,GeneratedTokens\n";
const std::string vidur = "arrived_at,num_prefill_tokens,num_decode_tokens\n";
const std::string vidur_semicolons = "arrived_at;num_prefill_tokens;num_decode_tokens\n";
const std::string first_object = R"({"timestamp": 500, "input_length": 1313, "output_length": 1000})";
const std::string second_object = R"({"timestamp": 1250, "input_length": 20, "output_length": 7})";
const std::string clean = "0:1313:1000 0.75:20:7";

std::string with_times(const std::string& first, const std::string& second) {
  return fmt::format("{}\"{}\",1,1\n\"{}\",2,2\n", azure, first, second);
}

std::string as_utf16(const std::string& ascii) {
  std::string bytes = "\xff\xfe";
  for (const char letter : ascii) {
    bytes += {letter, '\0'};
  }
  return bytes;
}

/// A native trace whose second line has one more member.
std::string with_member(const std::string& member) {
  return first_object + "\n{\"timestamp\": 1, \"input_length\": 600, \"output_length\": 1, " + member + "}\n";
}

}  // namespace

BOOST_AUTO_TEST_SUITE(trace_files)

BOOST_AUTO_TEST_CASE(untidy_tables_equal_the_clean_one) {
  const std::vector<std::string> tables{
      "\xef\xbb\xbf" + vidur + "0.5,1313,1000\r\n\r\n  \r\n1.25,20,7",
      as_utf16(vidur + "0.5,1313,1000\r\n1.25,20,7\r\n"),
      "arrived_at,num_prefill_tokens,num_decode_tokens\r0.5,1313,1000\r1.25,20,7\r",
      "Load test, arrived_at in seconds\nExported:,today\n\n" + vidur +
          "0.5,1313,1000\n,,\n1.25,20,7\nTotal,1333,1007\n",
      "note," + vidur + "total,0.5,1313,1000\nsum,1.25,20,7\nTotal,1.75,\"1,333\",1007\n",
      "NUM_DECODE_TOKENS \t Num Prefill Tokens\tnote\tArrivedAt\n1000\t1313\t\t0.5\n7\t20\tx\t1.25\n",
      ",arrived_at,num_prefill_tokens,num_decode_tokens,\n0, 5e-1 ,1.313E+03,1000.0,\n1,1.25,20,7,\n",
      std::string("\"arrived_at\",\"num_prefill_tokens\",\"num_decode_tokens\",note\n") +
          "\"0.5\", \"1,313\",\"1,000\",\"a, \"\"b\"\"\nc\"\n1.25,20,7\n",
      "sep=;\n" + vidur_semicolons + "0,5;1.313;1.000\n1,250;20;7\n",
      vidur_semicolons + "0,5;1\u00a0313;1'000\n\uff11\uff0c\uff12\uff15;20;7\n",
      vidur + "\"0,5\",1313,1000\n\"1,250\",20,7\n",
      "```csv\n" + vidur + "0.5,1313,1000\n# second run\n" + vidur + "1.25,20,7\n```\n",
      "| timestamp (s) | input_length | output_length |\n| --- | --: | --- |\n| 0.5 | 1313 | 1000 |\n| 1.25 | 20 | 7 |",
      "# " + vidur + "\n0.5,1313,1000\n1.25,20,7\n",
      "# It has a time, input_length, output_length\n" + vidur + "0.5,1313,1000\n1.25,20,7\n",
      vidur + "ms,tokens,tokens\n500,1313,1000\n1250,20,7\n",
      vidur + "500 ms,1313,1000\n0:00:01.25,20,7\n",
      "timestamp,input_length,output_length,hash_ids\n500,1313,1000,\"[1, 2, 3]\"\n1250,20,7,4\n",
  };
  for (const std::string& table : tables) {
    BOOST_TEST_INFO_SCOPE(table);
    BOOST_TEST(outline(replay(table)) == clean);
  }
}

BOOST_AUTO_TEST_CASE(untidy_json_equals_the_clean_one) {
  const std::vector<std::string> files{
      "# timestamp, input_length, output_length\n" + first_object + "\r\n\r\n" + second_object,
      as_utf16(first_object + "\r" + second_object + "\r"),
      "\xef\xbb\xbf" + first_object + "\n\xef\xbb\xbf" + second_object,
      "My trace\n// {\"not\": \"this\"}\n```json\n" + first_object + "\n# nor this\n" + second_object + "\n```\n",
      "[\n" + first_object + ",\n" + second_object + ",\n]\n",
      first_object + "\n{\n  \"Output Length\": \"7\",\n  \"INPUT_LENGTH\": 2e1,\n  \"timestamp_s\": 1.25\n}\n",
  };
  for (const std::string& file : files) {
    BOOST_TEST_INFO_SCOPE(file);
    BOOST_TEST(outline(replay(file)) == clean);
  }
}

BOOST_AUTO_TEST_CASE(attributes_follow_the_tables_way_with_numbers) {
  const Workload workload = replay("timestamp;input_length;output_length;Tool Seconds;gain\n0;1;1;1.234,5;\u22123\n");
  const Attributes& attributes = workload.arrivals[0].request.labels.attributes;
  BOOST_TEST(attributes.number("tool_seconds") == 1234.5);
  BOOST_TEST(attributes.number("Tool Seconds") == 1234.5);
  BOOST_TEST(attributes.number("gain") == -3);
}

BOOST_AUTO_TEST_CASE(every_spelling_of_a_time_gives_the_same_gap) {
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"2024-02-29T23:59:59.5Z", "2024-03-01t00:00:01z"},
      {"2024-02-29 23:59:59,5", "2024-03-01 00:00:01 UTC"},
      {"2024-02-29 18:59:59.5-05:00", "2024-03-01 05:30:01 +0530"},
      {"20240229T235959.5", "20240301T000001"},
      {"2024/2/29 23:59:59.5", "2024/3/1 0:00:01"},
      {"29/02/2024 23:59:59.5", "01/03/2024 00:00:01"},
      {"2/29/2024 11:59:59.5 PM", "3/1/2024 12:00:01 AM"},
      {"01.03.2024 23:59:59.5", "02.03.2024 00:00:01"},
      {"01/02/2024 10:00", "01/02/2024 10:00:01.5"},
      {"Thu, 29 Feb 2024 23:59:59.5 GMT", "March 1, 2024, 00:00:01"},
      {"29-FEB-2024 23:59:59.5", "2024-Mar-01 00:00:01"},
      {"2024-02-29", "2024-02-29 00:00:01.500000000000"},
      {"1709251199.5", "1709251201"},
      {"1709251199500", "1709251201000"},
      {"18:15:59.5", "6:16:01 PM"},
  };
  for (const auto& [first, second] : spellings) {
    BOOST_TEST_INFO_SCOPE(first);
    BOOST_TEST(outline(replay(with_times(first, second))) == "0:1:1 1.5:2:2");
  }
  BOOST_TEST(outline(replay("timestamp,input_length,output_length\n1709251199500,1,1\n")) == "0:1:1");
}

BOOST_AUTO_TEST_CASE(ambiguous_values_are_refused) {
  BOOST_TEST(
      refuses_trace(with_times("01/02/2024", "02/02/2024"), ":3: TIMESTAMP: '02/02/2024' could have the day or"));
  BOOST_TEST(refuses_trace(with_times("13/02/2024", "02/14/2024"), ":3: TIMESTAMP: '02/14/2024' has day and month"));
  BOOST_TEST(refuses_trace(with_times("2024-01-01 10:00+02", "2024-01-01 11:00"), "11:00' names no time zone"));
  BOOST_TEST(
      refuses_trace(with_times("11/12/13 10:00", "11/12/13 10:01"), ":2: TIMESTAMP: '11/12/13 10:00' is neither"));
  BOOST_TEST(refuses_trace(with_times("15:46.7", "15:50.9"), ":2: TIMESTAMP: '15:46.7' is neither"));
  BOOST_TEST(refuses_trace(with_times("45246.76", "45246.77"), "is a number where a date belongs"));
  BOOST_TEST(refuses_trace(with_times("23:59:59", "00:00:01"), ":3: TIMESTAMP: '00:00:01' may be on the next day"));
  BOOST_TEST(refuses_trace(vidur_semicolons + "1.250;20;7\n", ":2: arrived_at: '1.250' could be 1.25 or 1250"));
  BOOST_TEST(refuses_trace(vidur_semicolons + "1;1,000;7\n", "'1,000' could be 1000 or 1"));
  BOOST_TEST(refuses_trace(vidur + "1,1,313,7\n", ":2: 4 cells under 3 column names"));
  BOOST_TEST(
      refuses_trace("timestamp,ContextTokens,input_length,output_length\n", ":1: the columns 'ContextTokens' and"));
  BOOST_TEST(refuses_trace("timestamp,ContextTokens,num_decode_tokens\n1,1,1\n", "belong to different formats"));
  BOOST_TEST(refuses_trace(with_member("\"timestamp\": 2"), ":2: the keys 'timestamp' and 'timestamp' mean the same"));
}

BOOST_AUTO_TEST_CASE(a_mistake_in_a_table_gets_its_file_line_and_cause) {
  BOOST_TEST(
      refuses_trace("Title\r\n\r\n" + vidur + "1,1,1,\r\n\r\n2,abc,1", "trace:6: num_prefill_tokens: 'abc' is not a"));
  BOOST_TEST(refuses_trace(vidur + "\"1\n\",1,1\n2,1.313,1", ":4: num_prefill_tokens: '1.313' is not a whole number"));
  BOOST_TEST(refuses_trace(vidur + "1,1,0", ":2: num_decode_tokens: '0' is below the least value, 1"));
  BOOST_TEST(refuses_trace(vidur + "1,1e30,1", "'1e30' is above the greatest value"));
  BOOST_TEST(refuses_trace(vidur + "-1,1,1", ":2: arrived_at: '-1' is negative"));
  BOOST_TEST(refuses_trace(vidur + "1,1", ":2: num_decode_tokens is missing"));
  BOOST_TEST(refuses_trace(vidur + "1,\"1,1\n2,2,2\n", ":2: a quote is opened and never closed"));
  BOOST_TEST(refuses_trace(vidur + "min,tokens,tokens\n1,1,1\n", ":2: 'min' is no unit of time"));
  BOOST_TEST(refuses_trace(with_times("2023-02-28", "2023-02-29"), ":3: TIMESTAMP: '2023-02-29' is not a date"));
  BOOST_TEST(refuses_trace("TIMESTAMP,ContextTokens\n2024-01-01,1\n", ":1: there is no column GeneratedTokens"));
  BOOST_TEST(refuses_trace("timestamp,input_length,output_length,tenant\n1,1,1,Zo\xeb\n", "'Zo?' is not UTF-8"));
  BOOST_TEST(refuses_trace("time,input_length,output_length\n1,1,1\n", ":1: there is no column timestamp"));
  BOOST_TEST(outline(replay("input_length,output_length\n3,2\n", "--request-rate 1")) == "1:3:2");
}

BOOST_AUTO_TEST_CASE(a_mistake_in_json_gets_its_file_line_and_cause) {
  BOOST_TEST(refuses_trace(with_member("\n\"a\": NaN"), "trace:3: not valid JSON"));
  BOOST_TEST(refuses_trace(with_member("\"a\": \"open"), ":2: not valid JSON: a quote or a bracket"));
  BOOST_TEST(refuses_trace(with_member("\"a\": " + std::string(100'000, '[')), ":2: this object nests deeper than 64"));
  BOOST_TEST(refuses_trace(first_object.substr(1) + "\n" + second_object, ":1: expected a JSON object"));
  BOOST_TEST(refuses_trace("[" + first_object + ",\n", ":1: this array is never closed"));
  BOOST_TEST(refuses_trace(first_object + "\n{}\n", ":2: input_length is missing"));
  BOOST_TEST(refuses_trace(with_member("\"hash_ids\": [1]"), ":2: hash_ids: '[1]' has 1 ids, but 600 tokens need 2"));
  BOOST_TEST(refuses_trace(with_member("\"hash_ids\": [1, 2.5]"), "holds '2.5', which is not a whole number"));
  BOOST_TEST(refuses_trace(with_member("\"after\": 1"), ":2: after: '1' is not an earlier request"));
  BOOST_TEST(refuses_trace(with_member("\"delay\": 5"), ":2: delay: '5' needs `after`"));
  BOOST_TEST(refuses_trace(with_member("\"priority\": \"high\""), ":2: priority: 'high' is not a number"));
  BOOST_TEST(refuses_trace("{\"format_version\": 2}\n" + first_object, ":1: format_version is '2'"));
}

BOOST_AUTO_TEST_CASE(what_is_no_trace_is_named) {
  BOOST_TEST(refuses_trace(" \r\n", "the file is empty"));
  BOOST_TEST(refuses_trace(azure, "holds no requests"));
  BOOST_TEST(refuses_trace("a,b\n1,2\n", "not a trace"));
  BOOST_TEST(refuses_trace("\x1f\x8b\x08", "gzip"));
  BOOST_TEST(refuses_trace("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"));
  BOOST_TEST(refuses_trace(as_utf16(azure).substr(2), "UTF-16 with no byte-order mark"));
}

BOOST_AUTO_TEST_CASE(a_damaged_file_gives_a_sound_workload_or_one_line) {
  const std::vector<std::string> samples{with_times("2/29/2024 11:59:59.5 PM", "2024-03-01T00:00:01Z"),
                                         vidur_semicolons + "0,5;1.313;\"1 000\"\n1,250;20;7\n",
                                         with_member(R"("hash_ids": [1, 2], "after": 0, "tenant": "a\"\u00e9")")};
  const std::string letters = "\"\\{}[],;:.-+ \n\r019e\xc2\xff";
  int accepted = 0;
  for (std::uint64_t seed = 0; seed < 6000; ++seed) {
    std::string text = samples[seed % samples.size()];
    for (std::uint64_t edit = 0; edit <= seed % 2; ++edit) {
      const std::uint64_t draws = random_bits(seed, edit);
      text.replace(random_below(draws, 0, text.size()), random_below(draws, 1, 3), random_below(draws, 2, 2),
                   letters[random_below(draws, 3, letters.size())]);
    }
    if (seed % 7 == 0) text.resize(random_below(seed, 9, text.size()));
    try {
      for (const Arrival& arrival : detail::traces::replay_trace("trace", text, {}, {}).arrivals) {
        BOOST_REQUIRE(arrival.at >= Duration{} && arrival.at < forever);
        BOOST_REQUIRE(!arrival.request.prompt.empty() && arrival.request.max_tokens > 0);
      }
      ++accepted;
    } catch (const InputError& error) {
      const std::string_view message = error.what();
      BOOST_REQUIRE_MESSAGE(message.starts_with("trace:") && message.find('\n') == std::string::npos, message);
    }
  }
  BOOST_TEST((accepted > 500 && accepted < 5500));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
