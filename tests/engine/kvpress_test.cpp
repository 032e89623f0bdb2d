// The shipped scorers against kvpress, on SmolLM2's published weights. The first run downloads 270 MB.

#include "src/loader/hub/hub.hpp"
#include "tests/engine/retention_rig.hpp"

BOOST_AUTO_TEST_SUITE(kvpress)

using namespace serve;
using namespace serve::test;

/// A KV head is a string of hexadecimal digits, with a bit for each token.
Kept kept_in(const Recording& recorded) {
  Kept kept;
  for (const std::string layer_head : nlohmann::json::parse(recorded.metadata.at("kept"))) {
    kept.emplace_back();
    for (int token = 0; token < 4 * std::ssize(layer_head); ++token) {
      if ((std::stoi(layer_head.substr(token / 4, 1), nullptr, 16) & (8 >> token % 4)) != 0)
        kept.back().push_back(token);
    }
  }
  return kept;
}

BOOST_AUTO_TEST_CASE(the_same_tokens_stay_and_the_same_log_probabilities_follow) {
  Rig rig{.policies = {.quant = "fp32"}};
  try {
    rig.model = open_model("HuggingFaceTB/SmolLM2-135M-Instruct");
  } catch (const detail::HubUnreachable& error) {
    return skip(error.what());
  }
  rig.size_pool(64);
  const auto witness = std::make_shared<CompactionWitness>(rig);
  rig.options.loaded_backend = witness;
  for (const std::string name :
       {"streaming-llm", "snapkv", "tova", "knorm", "keydiff", "expected-attention", "adakv", "h2o"}) {
    const Recording expected = recording("kvpress/" + name);
    rig.policies.cache = name;
    rig.options.settings = {{"budget", expected.metadata.at("budget")}};
    const Run run = rig.run(together({forcing(expected.texts.front())}));
    const double same = overlap(witness->thinnings.at(0).kept, kept_in(expected));
    BOOST_TEST_MESSAGE(name << ": " << 100 * same << "% of the tokens are the same");
    BOOST_TEST(same >= 0.98, name);
    BOOST_TEST(agrees(expected, {run[0].output}, exact_tolerance, name));
  }
}

BOOST_AUTO_TEST_SUITE_END()
