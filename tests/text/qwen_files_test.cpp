// Qwen3.5's published merges, tokenizer config and chat templates, from $SERVE_TEST_DATA.

#include <fstream>

#include "src/support/json.hpp"
#include "src/text/tokenizer_parts.hpp"
#include "tests/support/support.hpp"
#include "tests/text/cases.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;
using detail::Json;

/// As rebuilt_qwen in tests/oracles/tokenizer_ids.py, but the added tokens are left to tokenizer_config.json.
std::string rebuild_tokenizer(const fs::path& merges) {
  Json file = detail::read_json(source_path("tests/data/tokenizers/qwen-style/tokenizer.json"), 1 << 20);
  file["added_tokens"].clear();
  file["model"]["merges"].clear();
  std::vector<std::string> tokens;
  tokens.reserve(248'044);
  for (int byte = 0; byte < 256; ++byte) {
    tokens.push_back(detail::bytes_to_symbols(std::string(1, static_cast<char>(byte))));
  }
  std::ranges::sort(tokens);
  std::ifstream lines(merges);
  for (std::string line; std::getline(lines, line);) {
    file["model"]["merges"].push_back(line);
    tokens.push_back(line.erase(line.find(' '), 1));
  }
  for (int i = 0; i < 201; ++i) {
    tokens.push_back("<filler" + std::to_string(i) + ">");
  }
  file["model"]["vocab"].clear();
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    file["model"]["vocab"][tokens[id]] = id;
  }
  return file.dump();
}

}  // namespace

BOOST_AUTO_TEST_SUITE(qwen_files)

BOOST_AUTO_TEST_CASE(the_real_merges_give_the_published_ids) {
  const std::optional<fs::path> data = external_data("qwen35");
  if (!data) return skip("SERVE_TEST_DATA has no qwen35 folder");
  const ScratchFolder folder;
  folder.write("tokenizer.json", rebuild_tokenizer(*data / "merges.txt"));
  fs::copy(*data / "tokenizer_config.4B-9B.json", folder.path() / "tokenizer_config.json");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  check_tokenizer(tokenizer, source_path("tests/data/tokenizers/qwen3.5-rebuilt.jsonl"));
  BOOST_TEST(tokenizer.size() == 248'077);
  BOOST_TEST(tokenizer.eos().value_or(-1) == 248'046);

  const std::string prompt =
      ChatFormat::load(folder.path()).render(std::vector<ChatMessage>{{"user", "Hello"}}, {.thinking = false});
  const std::vector<TokenId> published{248045, 846, 198,    9419, 248046, 198, 248045,
                                       74455,  198, 248068, 271,  248069, 271};
  BOOST_TEST(tokenizer.encode(prompt) == published, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(both_templates_are_recognised) {
  const std::optional<fs::path> data = external_data("qwen35");
  if (!data) return skip("SERVE_TEST_DATA has no qwen35 folder");
  for (const auto& [jinja, cases] : {std::pair{"chat_template.4B-9B-27B.jinja", "qwen3_5_think.jsonl"},
                                     std::pair{"chat_template.0.8B-2B.jinja", "qwen3_5_nothink.jsonl"}}) {
    const ScratchFolder folder;
    fs::copy(*data / jinja, folder.path() / "chat_template.jinja");
    check_chat(ChatFormat::load(folder.path()), source_path("tests/data/chat") / cases);
  }
}

BOOST_AUTO_TEST_CASE(one_that_was_saved_with_qwen2s_pattern_splits_as_transformers_does) {
  const std::optional<fs::path> data = external_data("qwen35");
  if (!data) return skip("SERVE_TEST_DATA has no qwen35 folder");
  const Json expected = detail::read_json(source_path("tests/data/tokenizers/qwen3.5-resaved.json"), 1 << 20);
  Json file = Json::parse(rebuild_tokenizer(*data / "merges.txt"));
  file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = expected["pattern"];
  const ScratchFolder folder;
  folder.write("tokenizer.json", file.dump());
  const Tokenizer of_qwen2 = Tokenizer::load(folder.path());
  fs::copy(*data / "config.4B.json", folder.path() / "config.json");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  for (const auto& [text, ids] : expected["ids"].items()) {
    BOOST_TEST(Json(tokenizer.encode(text)) == ids);
    BOOST_TEST(of_qwen2.encode(text).size() > ids.size());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
