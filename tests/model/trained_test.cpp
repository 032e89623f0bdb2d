// tests/data/tiny-qwen3.5, which transformers trained and saved.
#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/model/compare.hpp"

namespace serve::test {
namespace {

Model tiny_model() { return open_model(source_path("tests/data/tiny-qwen3.5")); }

std::vector<ForcedText> greedy_texts() {
  const std::string lines = detail::read_text(source_path("tests/data/expected/tiny-qwen3.5.greedy.jsonl"), 1 << 20);
  std::vector<ForcedText> texts;
  for (const std::string& line : detail::split(detail::trim(lines), '\n')) {
    const detail::Json text = detail::Json::parse(line);
    texts.push_back({text.at("prompt_ids"), text.at("ids")});
  }
  return texts;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(trained)

BOOST_AUTO_TEST_CASE(stops_where_transformers_stopped_and_has_padding) {
  const Model model = tiny_model();
  BOOST_CHECK(model.stop_tokens == std::vector({702, 704}));  // only the first is in config.json
  BOOST_TEST(model.text_vocabulary == 707);
  BOOST_TEST(model.shape.vocabulary == 768);
  for (const ForcedText& text : greedy_texts()) {
    const auto stop = std::ranges::find_first_of(text.continuation, model.stop_tokens);
    BOOST_CHECK(stop == text.continuation.end() - 1);
  }
}

BOOST_AUTO_TEST_CASE(log_probabilities_agree) {
  for (const Precision& precision : {fp32(), bf16()}) {
    compare(tiny_model(), recording("tiny-qwen3.5"), precision, real_backends());
  }
}

// If each token is the greedy one after the tokens before it, free generation gives the same text.
BOOST_AUTO_TEST_CASE(greedy_text_is_that_of_transformers) {
  const std::vector<ForcedText> texts = greedy_texts();
  for (const BackendOptions& options : real_backends()) {
    BOOST_TEST_INFO_SCOPE(label(options));
    const auto rows = Driver(tiny_model(), bf16().codecs, options, texts).score(0);
    for (std::size_t text = 0; text < texts.size(); ++text) {
      std::vector<TokenId> greedy(texts[text].continuation.size());
      std::ranges::transform(std::span(rows[text]).first(greedy.size()), greedy.begin(), &Sample::token);
      BOOST_TEST(greedy == texts[text].continuation, boost::test_tools::per_element());
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
