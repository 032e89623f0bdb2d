#include "src/backend/factory.hpp"
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(score)

ProgramRun run_score(const std::string& input, const Words& flags = {}) {
  return run_servelab(joined({"score", "--model", tiny_folder(), "--threads", "1", "--input", "-"}, flags), {input});
}

std::string scores(const std::string& input, const Words& flags = {}) {
  const ProgramRun run = run_score(input, flags);
  BOOST_TEST(succeeded(run));
  return run.output;
}

BOOST_AUTO_TEST_CASE(agrees_with_transformers) {
  const Recording expected = recording("tiny-qwen3.5");
  const Words tiny = {"--model", tiny_folder(), "--threads", "1"};
  BOOST_TEST(scores_agree(expected, tiny, rounded_tolerance));
  BOOST_TEST(scores_agree(expected, joined(tiny, {"--quant", "fp32"}), exact_tolerance));
  if (detail::has_reference_backend()) {
    BOOST_TEST(scores_agree(expected, joined(tiny, {"--quant", "fp32", "--backend", "reference"}), exact_tolerance));
  }
}

BOOST_AUTO_TEST_CASE(a_row_follows_the_prompt_and_each_forced_token) {
  // 702 would end a generated text.
  const auto lines = json_lines(scores("{\"prompt\":[480,479],\"continuation\":[5,702,7]}\n{\"prompt\":[480]}\n"));
  BOOST_TEST_REQUIRE(lines.size() == 2);
  for (const char* key : {"top_ids", "top_logprobs"}) {
    BOOST_TEST(lines[0].at(key).size() == 4);
    BOOST_TEST(lines[0].at(key).back().size() == 16);
    BOOST_TEST(lines[1].at(key).size() == 1);
  }
  BOOST_TEST(scores("").empty());
}

BOOST_AUTO_TEST_CASE(a_forced_token_has_its_log_probability_in_the_whole_row) {
  const std::vector<TokenId> forced = {259, 3, 767};  // likely, unlikely, and padding
  const std::string input = detail::Json{{"prompt", {480, 479}}, {"continuation", forced}}.dump();
  const detail::Json whole = json_lines(scores(input, {"--top", "768"})).at(0);
  const detail::Json listed = json_lines(scores(input, {"--top", "0"})).at(0).at("continuation_logprobs");
  BOOST_TEST_REQUIRE(listed.size() == forced.size());
  for (std::size_t row = 0; row < forced.size(); ++row) {
    const auto ids = whole.at("top_ids").at(row).get<std::vector<TokenId>>();
    const auto rank = std::ranges::find(ids, forced[row]) - ids.begin();
    BOOST_TEST(listed[row].get<double>() == whole.at("top_logprobs").at(row).at(rank).get<double>());
  }
}

BOOST_AUTO_TEST_CASE(scheduling_changes_no_byte_of_the_output) {
  const std::string input = score_input(recording("tiny-qwen3.5"));
  const std::string expected = scores(input + input);
  BOOST_TEST((scores(input + input, {"--max-num-batched-tokens", "7", "--threads", "2"}) == expected));
  BOOST_TEST((scores(input + input, {"--scheduler", "static-batch", "--max-num-seqs", "3"}) == expected));
  BOOST_TEST((scores(input + input, {"--cache", "lru", "--max-num-seqs", "2"}) == expected));
  BOOST_TEST((scores(input + input, {"--cache-memory", "400KiB"}) == expected));
}

BOOST_AUTO_TEST_CASE(a_line_may_be_spelled_as_other_tools_write_it) {
  const std::string expected = scores(R"({"prompt":[480,479],"continuation":[259]})");
  BOOST_TEST(scores(R"( {"id": "a", "Continuation": [259.0], "PROMPT": [480, 4.79e2]} )") == expected);
  BOOST_TEST(scores(R"([{"prompt": ["480", "479"], "continuation": ["259"]}])") == expected);
  BOOST_TEST(scores(R"({"prompt":[480],"continuation":null})") == scores(R"({"prompt":[480],"continuation":[]})"));
}

BOOST_AUTO_TEST_CASE(a_bad_line_is_named_and_leaves_no_output) {
  const auto second = [](const std::string& line, const Words& flags = {}) {
    return run_score("{\"prompt\":[1]}\n" + line, flags);
  };
  BOOST_TEST(refused(second(R"({"prompt":[768]})"),
                     "-:2: token id 768 in the prompt is out of range: the model has 0 to 767"));
  BOOST_TEST(refused(second(R"({"prompt":[1],"continuation":[-1]})"), ":2: token id -1 in the continuation is out"));
  BOOST_TEST(refused(second(R"({"prompt":[4294967297]})"), ":2: token id 4294967297"));
  BOOST_TEST(refused(second(R"({"prompt":[1.5]})"), R"(:2: 1.5 in "prompt" is not a token id)"));
  BOOST_TEST(refused(second(R"({"prompt":"Once"})"), R"(:2: "prompt" must be a list of token ids)"));
  BOOST_TEST(refused(second(R"({"prompt":[]})"), ":2: the prompt is empty"));
  BOOST_TEST(refused(second(R"({"ids":[1]})"), R"(:2: expected "prompt")"));
  BOOST_TEST(refused(second(R"({"prompt":[1,2],"continuation":[3,4]})", {"--max-model-len", "4"}), ":2: 4 tokens"));
  BOOST_TEST(refused(second(R"({"prompt":[1,2,3]})", {"--no-enable-chunked-prefill", "--max-num-batched-tokens", "2"}),
                     ":2: its prompt of 3 tokens"));
  BOOST_TEST(refused(second("", {"--top", "769"}), "--top 769: the model has only 768 tokens"));
  BOOST_TEST(refused(second("", {"--backend", "sim", "--threads", "0"}), "score does not work on the sim back end"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
