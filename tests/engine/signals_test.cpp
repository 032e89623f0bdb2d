// What a retention policy is shown, and what the model computes afterwards, against transformers on a hybrid.

#include "tests/engine/retention_rig.hpp"
#include "tests/support/instruction_sets.hpp"

BOOST_AUTO_TEST_SUITE(signals)

using namespace serve;
using namespace serve::test;

void on_each_host_backend(const std::function<void(const Rig&)>& check) {
  for (const BackendOptions& backend : real_backends()) {
    Rig rig{.model = open_model(source_path("tests/data/tiny-qwen3.5")),
            .options = {.backend = backend.name, .threads = 2, .instruction_set = backend.instruction_set},
            .policies = {.quant = "fp32"}};
    rig.size_pool(64, 4);
    BOOST_TEST_CONTEXT(label(backend)) { check(rig); }
  }
}

// Qwen3.5 normalises its queries, keeps gates between them, and rotates a quarter of each.
BOOST_AUTO_TEST_CASE(fault_14_signals_are_the_attention_layers_own) {
  on_each_host_backend([](const Rig& rig) { check_signals(rig, 1e-4); });
}

BOOST_AUTO_TEST_CASE(fault_14_a_prompt_within_the_window_is_left_whole) {
  Rig rig = real("qwen3.5-tied");
  Submission short_prompt = request(1, 16, 6);
  short_prompt.sampling.logprobs = 20;
  const Run whole = rig.run(together({short_prompt}));
  rig.policies.cache = "snapkv";
  rig.options.settings = {{"budget", "8"}, {"interval", "1"}};
  const Run run = rig.run(together({short_prompt}));
  BOOST_TEST((run.result.totals.thinnings == 0 && run[0].output == whole[0].output));
}

BOOST_AUTO_TEST_CASE(thinning_while_decoding_equals_a_mask_in_transformers) {
  const Recording expected = recording("tiny-qwen3.5-thinned");
  const Workload workload = together({forcing(expected.texts.front())});
  on_each_host_backend([&](const Rig& rig) {
    const Run run = retaining(rig, "streaming-llm", 16, 7).run(workload);
    BOOST_TEST(run.result.totals.thinnings == 4);
    BOOST_TEST(agrees(expected, {run[0].output}, exact_tolerance, "thinned"));
    BOOST_TEST(
        !agrees(expected, {retaining(rig, "streaming-llm", 17, 7).run(workload)[0].output}, exact_tolerance, ""));
  });
}

/// Stamps each new token with its id and position, and checks at later compactions that the stamps stayed with them.
struct Stamper {
  int* checked = nullptr;

  Signals signals() const { return {.own_scores = true, .hidden_states = true}; }

  Scores score(const Head& head) const {
    const Tokens first_new = head.request().computed - head.hidden_states().height();
    Scores scores;
    for (auto own = head.own_scores().begin(); const Tokens position : head.positions()) {
      const auto stamp = static_cast<float>(1 + 1000 * position + head.text()[position]);
      BOOST_TEST(std::exchange(*own++, stamp) == (position < first_new ? stamp : 0));
      *checked += position < first_new ? 1 : 0;
      scores.push_back(static_cast<float>(random_unit(head.seed(), position)));
    }
    return scores;
  }
};

BOOST_AUTO_TEST_CASE(a_policys_own_scores_stay_with_their_tokens) {
  Rig rig = real("qwen3");
  int checked = 0;
  rig.add_to_cache = [&](AnyCache& cache) { cache.add(KeepBest<Stamper>{{&checked}, {.tokens = 10, .interval = 3}}); };
  rig.run(together({request(1, 30, 11)}));
  BOOST_TEST(checked == 3 * 10 * rig.model.shape.layer_heads());
}

BOOST_AUTO_TEST_SUITE_END()
