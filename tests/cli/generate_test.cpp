// `servelab generate` on the trained checkpoint, against the greedy text of transformers.
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(generate)

std::vector<detail::Json> greedy_cases() {
  return json_lines(file_text(source_path("tests/data/expected/tiny-qwen3.5.greedy.jsonl")));
}

ProgramRun run_generate(const Words& flags) {
  return run_servelab(joined({"generate", "--model", tiny_folder(), "--threads", "1"}, flags));
}

std::string generated(const Words& flags) {
  const ProgramRun run = run_generate(flags);
  BOOST_TEST(succeeded(run));
  return run.output;
}

std::string story(const Words& flags) { return generated(joined({"--prompt", "Once upon a time,"}, flags)); }

BOOST_AUTO_TEST_CASE(the_output_is_the_text_of_transformers_and_nothing_else) {
  for (const detail::Json& expected : greedy_cases()) {
    BOOST_TEST(generated({"--prompt", expected.at("prompt")}) == expected.at("text").get<std::string>());
  }
}

BOOST_AUTO_TEST_CASE(chat_wraps_the_prompt_and_stops_at_the_end_of_the_turn) {
  const std::vector<detail::Json> cases = greedy_cases();
  BOOST_TEST(generated({"--chat", "--prompt", "Tell me a story about Suki and a green kite."}) ==
             cases.at(3).at("text").get<std::string>());
  BOOST_TEST(generated({"--chat", "--thinking", "--prompt", "Tell me a story about Felix and a black bell."}) ==
             "The" + cases.at(4).at("text").get<std::string>());
}

BOOST_AUTO_TEST_CASE(a_limit_or_a_stop_token_ends_the_text) {
  BOOST_TEST(story({"--max-tokens", "3"}) == " Ada lived near");
  BOOST_TEST(story({"--max-model-len", "8"}) == " Ada lived near");
  BOOST_TEST(story({"--stop-token-ids", "13", "11"}) == " Ada lived near the forest");
}

BOOST_AUTO_TEST_CASE(ignore_eos_goes_past_the_stop_tokens_of_the_model) {
  const ScratchFolder model;
  std::filesystem::copy(tiny_folder(), model.path());
  model.write("generation_config.json", R"({"eos_token_id": 11})");  // a comma
  const Words flags = {"--model", model.path(), "--max-tokens", "7"};
  BOOST_TEST(story(flags) == " Ada lived near the forest");
  BOOST_TEST(story(joined(flags, {"--ignore-eos"})) == " Ada lived near the forest, where");
}

BOOST_AUTO_TEST_CASE(sampling_follows_the_seed_and_each_filter_can_make_it_greedy) {
  const Words hot = {"--temperature", "3", "--max-tokens", "20"};
  const std::string greedy = story({"--max-tokens", "20"});
  const std::string sampled = story(hot);
  BOOST_TEST(sampled != greedy);
  BOOST_TEST(story(hot) == sampled);
  BOOST_TEST(story(joined(hot, {"--seed", "1"})) != sampled);
  for (const char* filter : {"--top-k=1", "--top-p=0.0001", "--min-p=1"}) {
    BOOST_TEST(story(joined(hot, {filter})) == greedy);
  }
  BOOST_TEST(story({"--presence-penalty", "100", "--max-tokens", "20"}) != greedy);
}

ProgramRun run_file(const std::string& lines, const Words& flags = {}) {
  return run_servelab(joined({"generate", "--model", tiny_folder(), "--threads", "1", "--input", "-"}, flags),
                      {.input = lines});
}

BOOST_AUTO_TEST_CASE(a_file_of_prompts_gets_a_line_for_each_in_its_order) {
  const std::vector<detail::Json> cases = greedy_cases();
  const ProgramRun run = run_file(
      R"({"id": "a", "messages": [{"role": "user", "content": "Tell me a story about Suki and a green kite."}]})"
      "\n"
      R"({"id": 7, "prompt": "Once upon a time,", "max_tokens": 13, "answer": "ignored"})"
      "\n" +
          detail::Json{{"prompt", std::vector<int>(300, 5)}}.dump() + "\n" +
          detail::Json{{"prompt", cases.at(1).at("prompt_ids")}}.dump(),
      {"--max-model-len", "300"});
  BOOST_TEST_REQUIRE(succeeded(run));
  const std::vector<detail::Json> answers = json_lines(run.output);
  BOOST_REQUIRE(answers.size() == 4);
  BOOST_TEST((answers[0].at("id") == "a" && answers[0].at("finish_reason") == "stop"));
  BOOST_TEST(answers[0].at("text") == cases.at(3).at("text"));
  BOOST_TEST((answers[1].at("id") == 7 && answers[1].at("finish_reason") == "length"));
  // 5 + 12 tokens are fed, which take two pages. 2 layers have attention, and 4 a state and a convolution window.
  BOOST_TEST(answers[1].at("cache_bytes") == 2 * (16 * 2 * 2 * 64 * 2 * 2) + 4 * (4 * 32 * 32 * 4 + 3 * 256 * 2));
  BOOST_TEST((answers[2].at("finish_reason") == "refused" && answers[2].at("cache_bytes") == 0));
  BOOST_TEST(contains(run.errors, "1 of 4 prompts were refused"));
  BOOST_TEST(answers[3].at("ids") == cases.at(1).at("ids"));
}

BOOST_AUTO_TEST_CASE(a_bad_line_is_named_before_any_answer) {
  const auto second = [](const std::string& line) { return run_file("{\"prompt\": \"Once\"}\n" + line); };
  BOOST_TEST(refused(second(R"({"text": "a"})"), R"(-:2: expected either "prompt" or "messages")"));
  BOOST_TEST(refused(second(R"({"prompt": ""})"), "-:2: the prompt is empty"));
  BOOST_TEST(refused(second(R"({"prompt": [768]})"), "-:2: token id 768"));
  BOOST_TEST(refused(second(R"({"prompt": "a", "max_tokens": 0})"), R"(-:2: "max_tokens")"));
  BOOST_TEST(refused(second(R"({"messages": ["a"]})"), R"(-:2: "messages" must be)"));
  BOOST_TEST(refused(second(R"({"messages": [{"role": "cat", "content": "a"}]})"), "-:2: "));
  BOOST_TEST(refused(run_file("", {"--prompt", "a"}), "not both"));
}

BOOST_AUTO_TEST_CASE(bad_requests_are_refused) {
  BOOST_TEST(refused(run_generate({}), "--prompt is required"));
  BOOST_TEST(refused(run_generate({"--prompt", "caf\xe9"}), "--prompt: the text is not UTF-8"));
  const auto with = [](const Words& flags) { return run_generate(joined({"--prompt", "Once upon a time,"}, flags)); };
  BOOST_TEST(refused(with({"--system", "Be brief."}), "need --chat"));
  BOOST_TEST(refused(with({"--max-tokens", "0"}), "--max-tokens"));
  BOOST_TEST(refused(with({"--temperature", "warm"}), "--temperature"));
  BOOST_TEST(refused(with({"--top-p", "0"}), "top-p must be above 0"));
  BOOST_TEST(refused(with({"--stop-token-ids", "end"}), "--stop-token-ids"));
  BOOST_TEST(refused(with({"--stop-token-ids", "768"}), "token id 768 in the stop tokens is out of range"));
  BOOST_TEST(refused(with({"--max-model-len", "5"}), "its prompt of 5 tokens leaves no room"));
  BOOST_TEST(refused(with({"--backend", "sim", "--threads", "0"}), "generate does not work on the sim back end"));
  BOOST_TEST(refused(with({"--model", "qwen3.5-4b"}), "a built-in shape, which has no tokenizer"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
