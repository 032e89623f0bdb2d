// Pages and states leave the device and come back through pinned memory, on a stream of their own.

#include "tests/engine/tiers_rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(tiers)

BOOST_AUTO_TEST_CASE(copies_change_no_bit_in_the_invariant_mode) {
  const std::pair<const char*, PolicyNames> cases[] = {{"qwen3.5-thin", {.quant = "kv-int8+state-bf16"}},
                                                       {"llama", {.drafter = "ngram"}},
                                                       {"llama", {.cache = "streaming-llm"}},
                                                       {"llama", {.quant = "kivi"}}};
  StormCoverage coverage;
  for (std::uint64_t seed = 0; const auto& [model, policies] : cases) {
    Rig rig = real(model, "cuda");
    rig.policies = policies;
    rig.options.batch_invariant = true;
    if (!policies.cache.empty()) rig.options.settings = {{"budget", "12"}, {"interval", "4"}};
    BOOST_TEST_CONTEXT(model << ", seed " << seed) { Storm(rig, seed++, 24).check(coverage, 24); }
  }
  coverage.require_all();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
