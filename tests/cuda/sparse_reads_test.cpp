// Sparse reads on the device, against `reference`. mixers_test.cpp has one layer of them alone.

#include "tests/cuda/twins.hpp"
#include "tests/engine/retention_rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(sparse_reads)

Rig reading_sparsely(const std::string& model, const std::string& backend, Tokens budget) {
  Rig rig = real(model, backend);
  rig.policies.cache = "quest";
  rig.options.block_size = 4;
  rig.options.max_num_seqs = 2;
  rig.options.max_num_batched_tokens = 40;
  rig.options.settings = {{"budget", std::to_string(budget)}, {"page", "4"}, {"dense-layers", "0"}};
  return rig;
}

Workload two_forced_answers(const Rig& rig) {
  const auto made_up = [&](std::uint64_t seed, Tokens count) {
    return Prompt::made_up(seed, count).spell(rig.model.text_vocabulary);
  };
  return together({forcing({made_up(1, 30), made_up(2, 8)}), forcing({made_up(3, 21), made_up(4, 8)})});
}

/// With the first page and its own to read, a query has no choice that rounding could change.
BOOST_AUTO_TEST_CASE(graphs_of_sparse_steps_agree_with_reference) {
  const auto run_on = [](const char* backend, Tokens budget) {
    Rig rig = reading_sparsely("qwen3", backend, budget);
    rig.options.settings["first-pages"] = "1";
    const Run run = rig.run(two_forced_answers(rig));
    return std::vector{run[0].output, run[1].output};
  };
  Recording expected = recording("tiny-qwen3.5-thinned");
  expected.rows = run_on("reference", 8);
  expected.texts.resize(2);
  BOOST_TEST(agrees(expected, run_on("cuda", 8), rounded_tolerance, "sparse"));
  BOOST_TEST(!agrees(expected, run_on("reference", 64), rounded_tolerance, "dense"));
}

BOOST_AUTO_TEST_CASE(the_invariant_mode_holds_through_a_preemption) {
  Rig rig = reading_sparsely("qwen3.5-thin", "cuda", 12);
  rig.options.batch_invariant = true;
  const Run calm = rig.run(two_forced_answers(rig));
  rig.script = [](Step& step) {
    for (const Request& resident : step.resident()) {
      if (resident.generated == 6 && resident.preemptions == 0) step.preempt(resident);
    }
    serve_in_order(step);
  };
  const Run disturbed = rig.run(two_forced_answers(rig));
  BOOST_TEST(disturbed.steps.size() > calm.steps.size());
  BOOST_TEST((disturbed[0].output == calm[0].output && disturbed[1].output == calm[1].output));
}

BOOST_AUTO_TEST_CASE(a_block_of_several_pages_is_refused) {
  Rig rig = reading_sparsely("qwen3", "cuda", 12);
  rig.options.block_size = 16;
  BOOST_TEST(refuses([&] { rig.make(); }, "give --block-size 4"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
