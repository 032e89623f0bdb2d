// The built-in shapes against Qwen's own files, which are under $SERVE_TEST_DATA.
#include <serve/model/model.hpp>

#include "src/loader/model_files.hpp"
#include "src/support/words.hpp"
#include "tests/support/support.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(published_configs)

BOOST_AUTO_TEST_CASE(give_the_built_in_shapes_and_stop_tokens) {
  const auto data = external_data("qwen35");
  if (!data) return skip("SERVE_TEST_DATA has no qwen35/");
  for (const std::string size : {"0.8B", "2B", "4B", "9B", "27B"}) {
    BOOST_TEST_INFO_SCOPE(size);
    const Model built_in = open_model("qwen3.5-" + detail::lower_case(size));
    const std::filesystem::path config = *data / ("config." + size + ".json");
    BOOST_CHECK(detail::read_shape(config) == built_in.shape);

    const ScratchFolder folder;
    std::filesystem::copy_file(config, folder.path() / "config.json");
    std::filesystem::copy_file(*data / "tokenizer_config.4B-9B.json", folder.path() / "tokenizer_config.json");
    folder.write("tokenizer.json", R"({"model": {"vocab": {"last": 248043}}})");
    const detail::TokenLimits limits = detail::read_token_limits(folder.path(), built_in.shape.vocabulary);
    BOOST_CHECK(limits.stop_tokens == built_in.stop_tokens);
    BOOST_TEST(limits.text_vocabulary == built_in.text_vocabulary);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
