// The published tokenizer and chat template of SmolLM2, from the hub or its cache.

#include "src/loader/hub/hub.hpp"
#include "tests/support/support.hpp"
#include "tests/text/cases.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(smollm2)

BOOST_AUTO_TEST_CASE(agrees_with_tokenizers_and_transformers) {
  std::filesystem::path folder;
  try {
    folder = detail::fetch_model_without_weights("HuggingFaceTB/SmolLM2-135M-Instruct", {});
  } catch (const detail::HubUnreachable& error) {
    return skip(error.what());
  }
  const Tokenizer tokenizer = Tokenizer::load(folder);
  check_tokenizer(tokenizer, source_path("tests/data/tokenizers/smollm2.jsonl"));
  BOOST_TEST(tokenizer.size() == 49'152);
  BOOST_TEST(tokenizer.eos().value_or(-1) == 2);
  BOOST_TEST(!tokenizer.bos().has_value());
  check_chat(ChatFormat::load(folder), source_path("tests/data/chat/smollm2.jsonl"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
