// Published weights from an empty cache to an answer. It downloads 270 MB, and is skipped without a network.
#include "src/backend/factory.hpp"
#include "src/loader/hub/hub.hpp"
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(smollm2)

BOOST_AUTO_TEST_CASE(downloads_answers_and_agrees_with_transformers) {
  const std::string id = "HuggingFaceTB/SmolLM2-135M-Instruct";
  const ScratchFolder scratch;
  try {
    detail::HubSettings settings = detail::HubSettings::from_environment();
    settings.cache = scratch.path() / "probe";
    detail::fetch_model_without_weights(id, {}, settings);
  } catch (const detail::HubUnreachable& error) {
    return skip(error.what());
  }

  RunOptions options{.environment = {{"HF_HOME", scratch.path()}, {"HF_HUB_CACHE", ""}, {"HUGGINGFACE_HUB_CACHE", ""}}};
  const ProgramRun answer =
      run_servelab({"generate", "--model", id, "--chat", "--prompt", "What is the capital of France?"}, options);
  BOOST_TEST_REQUIRE(succeeded(answer));
  BOOST_TEST(answer.output == file_text(source_path("tests/data/expected/smollm2-135m-instruct.answer.txt")));
  BOOST_TEST(std::filesystem::exists(scratch.path() / "hub/models--HuggingFaceTB--SmolLM2-135M-Instruct/refs/main"));

  options.environment["HF_HUB_OFFLINE"] = "1";
  check_tokenize(id, source_path("tests/data/tokenizers/smollm2.jsonl"), options);
  const Recording expected = recording("smollm2-135m-instruct");
  BOOST_TEST(scores_agree(expected, {"--model", id}, rounded_tolerance, options));
  BOOST_TEST(scores_agree(expected, {"--model", id, "--quant", "fp32"}, exact_tolerance, options));
  if (detail::has_reference_backend()) {
    const Words flags = {"--model", id, "--quant", "fp32", "--backend", "reference"};
    BOOST_TEST(scores_agree(expected, flags, exact_tolerance, options));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
