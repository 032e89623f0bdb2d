#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

const std::string unsorted = "arrived_at,num_prefill_tokens,num_decode_tokens\n8,1,1\n2,2,1\n4,3,1\n2,4,1\n6,5,1\n";

const std::string chats = R"([
  {"id": "a", "conversations": [{"from": "human", "value": "What is the capital of France?"},
                                {"from": "gpt", "value": "Paris, of course."}, {"from": "human", "value": "Thanks"}]},
  {"id": "b", "conversations": [{"from": "human", "value": "Anyone?"}]},
  {"id": "c", "conversations": [{"from": "human", "value": "O\u00f9 est \"le\" café?"},
                                {"from": "gpt", "value": "Là-bas"}]}
])";

}  // namespace

BOOST_AUTO_TEST_SUITE(trace_formats)

BOOST_AUTO_TEST_CASE(azure_counts_from_its_first_request) {
  const std::string header = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n";
  const Workload workload = replay(header + "2023-11-16 18:15:46.6805900,30,4\r\n2023-11-16 18:15:50.9951691,30,9");
  BOOST_TEST(outline(workload) == "0:30:4 4.314579:30:9");
  BOOST_TEST(seconds(workload.arrivals[1].at) == 4.3145791);
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[1]) == 0);
  BOOST_TEST(workload.arrivals[0].request.ignore_eos);
  BOOST_TEST(outline(replay(header + "2024-05-12 00:00:00.001163+00:00,5,3\n2024-05-12 00:00:00+00:00,6,2\n")) ==
             "0.001163:5:3 0:6:2");
}

BOOST_AUTO_TEST_CASE(burstgpt_drops_and_counts_its_failures) {
  const Workload workload = replay(
      "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
      "19440110.0,b-7,43,GPT-4,90,40,130,Conversation log\n"
      "19440111.0,,1,ChatGPT,10,0,10,API log\n"
      "19440112.0,,2,ChatGPT,20,5,25,API log\n"
      "19440170.0,b-7,9,GPT-4,150,8,158,Conversation log\n");
  BOOST_TEST(outline(workload) == "0:90:40 2:20:5 60:150:8");
  BOOST_TEST(contains(workload.notes.at(0), "dropped 1 of 4 requests, which failed (0 tokens), the first on line 3"));
  const Labels& last = workload.arrivals[2].request.labels;
  BOOST_TEST(last.conversation.value_or(-1) == 0);
  BOOST_TEST(last.turn == 1);
  BOOST_TEST(last.attributes.text("log_type") == "Conversation log");
  BOOST_TEST(!last.attributes.has("total_tokens"));
  BOOST_TEST(!workload.arrivals[1].request.labels.conversation);
}

BOOST_AUTO_TEST_CASE(equal_hash_ids_and_no_others_give_equal_tokens) {
  const Workload workload = replay(R"(
    {"timestamp": 3000, "input_length": 1100, "output_length": 5, "hash_ids": [0, 1, 2]}
    {"timestamp": 3000, "input_length": 1200, "output_length": 5, "hash_ids": [0, 1, 2]}
    {"timestamp": 3001, "input_length": 1024, "output_length": 5, "hash_ids": [0, 18446744073709551614]}
    {"timestamp": 3002, "input_length": 1024, "output_length": 5, "hash_ids": [0, 18446744073709551615]}
    {"timestamp": 3003, "input_length": 600, "output_length": 5, "hash_ids": []}
    {"timestamp": 3004, "input_length": 600, "output_length": 5})");
  BOOST_TEST(outline(workload).starts_with("0:1100:5 0:1200:5 0.001:1024:5"));
  const std::vector<Arrival>& arrivals = workload.arrivals;
  BOOST_TEST(shared_prefix(arrivals[0], arrivals[1]) == 1100);
  BOOST_TEST(shared_prefix(arrivals[0], arrivals[2]) == 512);
  BOOST_TEST(shared_prefix(arrivals[2], arrivals[3]) == 512);
  BOOST_TEST(shared_prefix(arrivals[0], arrivals[4]) == 0);
  BOOST_TEST(shared_prefix(arrivals[4], arrivals[5]) == 0);
}

BOOST_AUTO_TEST_CASE(a_row_may_say_how_many_tokens_a_hash_id_stands_for) {
  const Workload workload = replay(R"(
    {"timestamp": 0, "input_length": 40, "output_length": 5, "hash_block_size": 16, "hash_ids": [1, 2, 3]}
    {"timestamp": 1, "input_length": 40, "output_length": 5, "hash_block_size": 16, "hash_ids": [1, 2, 4]})");
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[1]) == 32);
  BOOST_TEST(refuses_trace(
      R"({"timestamp": 0, "input_length": 40, "output_length": 5, "hash_block_size": 0, "hash_ids": [1]})",
      "hash_block_size"));
}

BOOST_AUTO_TEST_CASE(bailian_has_seconds_small_blocks_and_parents) {
  const auto line = [](const std::string& ids, const std::string& rest) {
    return R"({"input_length": 40, "output_length": 3, "type": "text", "hash_ids": [)" + ids + "], " + rest + "}\n";
  };
  const Workload workload =
      replay(line("1, 2, 3", R"("chat_id": 7, "parent_chat_id": -1, "timestamp": 0.5, "turn": 1)") +
             line("1, 2, 5", R"("chat_id": 9, "parent_chat_id": 8, "timestamp": 70, "turn": 3)") +
             line("1, 4, 3", R"("chat_id": 8, "parent_chat_id": 7, "timestamp": 61.1, "turn": 2)"));
  BOOST_TEST(outline(workload) == "0:40:3 69.5:40:3 60.6:40:3");
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[1]) == 32);
  BOOST_TEST(shared_prefix(workload.arrivals[0], workload.arrivals[2]) == 16);
  const Labels& labels = workload.arrivals[1].request.labels;
  BOOST_TEST(labels.conversation.value_or(-1) == 7);
  BOOST_TEST(labels.turn == 2);
  BOOST_TEST(labels.attributes.text("type") == "text");
  BOOST_TEST(refuses_trace(line("", R"("chat_id": 1, "parent_chat_id": 1, "timestamp": 0)"), "go round in a circle"));
}

BOOST_AUTO_TEST_CASE(sharegpt_is_estimated_or_tokenized) {
  const Workload estimated = replay(chats);
  BOOST_TEST(outline(estimated) == "0:8:5 0:5:2");
  BOOST_TEST(contains(estimated.notes.at(0), "dropped 1 of 3 chats"));
  BOOST_TEST(contains(estimated.notes.at(1), "lengths are estimates"));
  BOOST_TEST(outline(replay(chats, "--num-prompts 1 --request-rate 0.5")) == "2:8:5");
  BOOST_TEST(refuses_trace(chats, "has no times", "--trace-end 5"));

  const ScratchFolder folder;
  const Workload counted =
      make_workload({.trace = {.source = folder.write("chats.json", chats),
                               .tokenizer = source_path("tests/data/tokenizers/qwen-style/tokenizer.json")}});
  BOOST_TEST(outline(counted) == "0:26:14 0:13:6");  // as the `tokenizers` library counts them
  BOOST_TEST(counted.notes.size() == 1U);
}

BOOST_AUTO_TEST_CASE(what_a_native_trace_states_comes_before_the_overlay) {
  const Workload workload = replay(
      R"({"format_version": 1}
         {"timestamp": 0, "input_length": 9, "output_length": 5, "priority": 0, "tenant": "caf\u00e9", "max_tokens": 7,
          "length_hint": 6, "slo_ttft_ms": 250, "slo_tpot_ms": 20, "conversation": 12, "turn": 4, "cache_salt": "s",
          "toolSeconds": 1.5, "kind": "search", "more": {"a": [1, "}"]}, "none": null}
         {"after": 0, "delay": 1500, "input_length": 9, "output_length": 5, "conversation": 12})",
      "--tenants 1 --max-tokens 100 --slo-tier ttft-ms=9,e2el-ms=8000,priority=3");
  const Submission& stated = workload.arrivals.at(0).request;
  BOOST_TEST((stated.max_tokens == 7 && workload.arrivals.at(1).request.max_tokens == 100));
  BOOST_TEST(stated.output_length.value_or(-1) == 5);
  BOOST_TEST(stated.cache_salt == "s");
  BOOST_TEST(stated.labels.priority == 0);
  BOOST_TEST(stated.labels.tenant == "café");
  BOOST_TEST(stated.labels.length_hint.value_or(-1) == 6);
  BOOST_TEST(seconds(stated.labels.slo.ttft) == 0.25);
  BOOST_TEST(seconds(stated.labels.slo.tpot) == 0.02);
  BOOST_TEST(seconds(stated.labels.slo.e2el) == 8);
  BOOST_TEST(stated.labels.attributes.number("toolSeconds") == 1.5);
  BOOST_TEST(stated.labels.attributes.text("kind") == "search");
  BOOST_TEST(stated.labels.attributes.text("more") == R"({"a": [1, "}"]})");
  BOOST_TEST(!stated.labels.attributes.has("none"));

  const Arrival& next = workload.arrivals.at(1);
  BOOST_TEST(next.after.value_or(-1) == 0);
  BOOST_TEST(seconds(next.delay) == 1.5);
  BOOST_TEST(next.request.labels.conversation.value_or(-1) == 12);
  BOOST_TEST(next.request.labels.turn == 5);
  BOOST_TEST(next.request.labels.priority == 3);
  BOOST_TEST(next.request.labels.tenant == "tenant-0");
}

BOOST_AUTO_TEST_CASE(requests_keep_file_order_and_are_chosen_by_time) {
  BOOST_TEST(outline(replay(unsorted)) == "6:1:1 0:2:1 2:3:1 0:4:1 4:5:1");
  BOOST_TEST(outline(replay(unsorted, "--skip-idle-start false")) == "8:1:1 2:2:1 4:3:1 2:4:1 6:5:1");
  BOOST_TEST(outline(replay(unsorted, "--num-prompts 1")) == "0:2:1");
  BOOST_TEST(outline(replay(unsorted, "--num-prompts 3")) == "0:2:1 2:3:1 0:4:1");
  BOOST_TEST(outline(replay(unsorted, "--trace-start 4 --trace-end 8 --time-scale 0.25")) == "0:3:1 0.5:5:1");
  BOOST_TEST(outline(replay(unsorted, "--trace-start 3 --num-prompts 1 --inject at=2,input-len=7")) == "1:3:1 2:7:128");
  BOOST_TEST(outline(replay(unsorted, "--request-rate 1 --burstiness inf")) == "5:1:1 1:2:1 3:3:1 2:4:1 4:5:1");
  BOOST_TEST(outline(replay(unsorted, "--request-rate inf --num-prompts 2")) == "0:2:1 0:4:1");
  BOOST_TEST(contains(replay(unsorted, "--num-prompts 9").notes.at(0), "there are only 5"));
  BOOST_TEST(refuses_trace(unsorted, "the trace runs from 2 s to 8 s", "--trace-start 9"));
  BOOST_TEST(refuses_trace(unsorted, "cannot go with --time-scale", "--request-rate 1 --time-scale 2"));

  const Arrival whole = replay(unsorted, "--tenants 1000").arrivals[4];
  const Arrival windowed = replay(unsorted, "--tenants 1000 --trace-start 5 --trace-end 7").arrivals.at(0);
  BOOST_TEST(shared_prefix(whole, windowed) == 5);
  BOOST_TEST(whole.request.labels.tenant == windowed.request.labels.tenant);
}

BOOST_AUTO_TEST_CASE(links_survive_windows_and_new_times) {
  const std::string trace =
      "timestamp,input_length,output_length,after,delay\n1000,1,1\n5000,2,1\n,3,1,1,200\n7000,4,1,0,200\n";
  const Workload window = replay(trace, "--trace-start 4 --time-scale 2");
  BOOST_TEST(outline(window) == "2:2:1 2:3:1 6:4:1");
  BOOST_TEST(window.arrivals[1].after.value_or(-1) == 0);
  BOOST_TEST(seconds(window.arrivals[1].delay) == 0.2);
  BOOST_TEST(seconds(replay(trace, "--trace-start 4 --delay-scale 2").arrivals[1].delay) == 0.4);
  BOOST_TEST(!window.arrivals[2].after);
  BOOST_TEST(outline(replay(trace, "--num-prompts 2")) == "0:1:1 4:2:1");
  BOOST_TEST(outline(replay(trace, "--request-rate 0.1 --burstiness inf")) == "10:1:1 20:2:1 20:3:1 10:4:1");
}

BOOST_AUTO_TEST_CASE(the_digest_is_the_sha256_of_the_content) {
  const ScratchFolder folder;
  BOOST_TEST(trace_digest({.trace = {.source = folder.write("t", "abc")}}) ==
             "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");  // FIPS 180-2, appendix B
  BOOST_TEST(trace_digest({}).empty());
  BOOST_TEST(refuses([&] { trace_digest({.trace = {.source = folder.path() / "absent"}}); }, "absent: no such file"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
