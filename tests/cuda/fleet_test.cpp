// Replicas share one device and one copy of the weights, and hand over through the host.

#include "tests/fleet/storm.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(fleet)

BOOST_AUTO_TEST_CASE(moves_change_no_bit_in_the_invariant_mode) {
  FleetCoverage coverage;
  for (std::uint64_t seed = 1; const char* model : {"qwen3.5-thin", "llama"}) {
    Rig rig = real(model, "cuda");
    rig.options.batch_invariant = true;
    BOOST_TEST_CONTEXT(model) { FleetStorm(rig, seed++).check(coverage); }
  }
  coverage.require({"prefill", "completed"});
}

BOOST_AUTO_TEST_CASE(by_default_the_replicas_share_all_free_memory) {
  Rig rig = real("llama", "cuda");
  rig.options.num_blocks.reset();
  rig.options.cache_memory.reset();
  const auto fleet = FleetRig{.engine = rig, .options = {.replicas = 2}}.make();
  BOOST_TEST(fleet->run(together({request(1, 5, 2), request(2, 5, 2)})).requests.at(1).generated == 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
