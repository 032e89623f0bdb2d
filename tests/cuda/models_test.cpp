// Whole models through the engine, against transformers, `reference` and `cpu`.

#include <fmt/format.h>

#include "tests/cuda/free_form.hpp"
#include "tests/cuda/twins.hpp"
#include "tests/engine/retention_rig.hpp"
#include "tests/support/agreement.hpp"
#include "tests/support/handover.hpp"
#include "tests/support/seeded_checkpoint.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(models)

using RowsByText = std::vector<std::vector<Sample>>;

Rig rig_for(const Model& model, const std::string& quant, const std::string& backend = "cuda") {
  Rig rig{
      .model = model, .options = {.backend = backend, .threads = 1, .max_num_seqs = 8}, .policies = {.quant = quant}};
  rig.options.max_num_batched_tokens = 300;
  rig.size_pool(128, 16);
  return rig;
}

Workload scoring(const std::vector<ForcedText>& texts, int copies = 1) {
  Workload workload;
  for (int i = 0; i < copies * std::ssize(texts); ++i) {
    workload.add(forcing(texts[i % texts.size()]));
  }
  return workload;
}

/// Of `count` requests from `first` on.
RowsByText scores_of(const Run& run, std::size_t first, std::size_t count) {
  RowsByText scores;
  for (std::size_t i = first; i < first + count; ++i) {
    scores.push_back(run[i].output);
  }
  return scores;
}

/// Serves each text twice, in chunks, under a scheduler that preempts, in a pool so small that states and pages take
/// each other's room. Both copies have to agree with `expected`.
void check_in_a_busy_engine(Rig rig, const Recording& expected, const std::string& label) {
  rig.policies.cache = "lru";
  rig.options.max_num_batched_tokens = 56;
  rig.size_pool(40, 7);
  rig.script = [steps = 0](Step& step) mutable {
    ++steps;
    if (steps % 13 == 0 && steps < 40 && step.resident_count() > 1) step.preempt(*step.resident().begin());
    serve_in_order(step);
  };
  const std::size_t texts = expected.texts.size();
  Workload workload = scoring(expected.texts, 2);
  workload.max_concurrency = static_cast<std::int64_t>(texts);
  const Run run = rig.run(workload);
  const auto any_step = [&](const auto& holds) { return std::ranges::any_of(run.steps, holds); };
  BOOST_TEST_INFO_SCOPE(label);
  BOOST_TEST(any_step([](const StepReport& step) { return step.load.decodes > 0 && step.load.prefills > 0; }));
  BOOST_TEST(any_step([](const StepReport& step) { return !step.preempted.empty(); }));
  BOOST_TEST(std::ranges::any_of(run.result.requests, [](const Outcome& end) { return end.prefix_hit_tokens > 0; }));
  BOOST_TEST(agrees(expected, scores_of(run, 0, texts), rounded_tolerance, label));
  BOOST_TEST(agrees(expected, scores_of(run, texts, texts), rounded_tolerance, label + ", again"));
}

BOOST_AUTO_TEST_CASE(bf16_agrees_with_transformers) {
  for (const std::string& name : seeded_models()) {
    check_in_a_busy_engine(rig_for(seeded_model(name), "bf16"), recording("seeded-" + name), name);
  }
  const Recording trained = recording("tiny-qwen3.5");
  const Run run = rig_for(open_model(source_path("tests/data/tiny-qwen3.5")), "bf16").run(scoring(trained.texts));
  BOOST_TEST(agrees(trained, scores_of(run, 0, trained.texts.size()), rounded_tolerance, "tiny-qwen3.5"));
}

/// The recording's texts, with the scores that another back end gives them.
Recording rescored(const std::string& model, const std::string& quant, const std::string& backend) {
  Recording expected = recording("seeded-" + model);
  const Run run = rig_for(seeded_model(model), quant, backend).run(scoring(expected.texts));
  expected.rows = scores_of(run, 0, expected.texts.size());
  return expected;
}

BOOST_AUTO_TEST_CASE(int8_and_int4_agree_with_reference) {
  for (const std::string name : {"qwen3.5-tied", "llama"}) {
    for (const std::string quant : {"int8", "int4"}) {
      check_in_a_busy_engine(rig_for(seeded_model(name), quant), rescored(name, quant, "reference"),
                             fmt::format("{} in {}", name, quant));
    }
  }
}

BOOST_AUTO_TEST_CASE(bf16_agrees_with_cpu) {
  check_in_a_busy_engine(rig_for(seeded_model("qwen3.5-thin"), "bf16"), rescored("qwen3.5-thin", "bf16", "cpu"), "cpu");
}

BOOST_AUTO_TEST_CASE(codecs_of_a_users_own_agree_with_reference) {
  const Model model = seeded_model("qwen3.5-thin");
  const auto loaded = [&](const std::string& backend) {
    Rig rig = rig_for(model, "bf16", backend);
    rig.table = codecs_of("free-form");
    rig.size_pool(128, 16);
    return rig;
  };
  Recording expected = recording("seeded-qwen3.5-thin");
  expected.rows = scores_of(loaded("reference").run(scoring(expected.texts)), 0, expected.texts.size());
  check_in_a_busy_engine(loaded("cuda"), expected, "free-form");
}

BOOST_AUTO_TEST_CASE(the_invariant_mode_gives_the_same_bits_under_any_scheduler) {
  for (const auto& [name, quant] :
       {std::pair{"qwen3.5-thin", "int4"}, {on_real_gpu() ? "qwen3.5-untied" : "qwen3", "bf16"}}) {
    Rig rig = rig_for(seeded_model(name), quant);
    rig.options.batch_invariant = true;
    Workload workload = overlapping_prompts(1, 5, 70);
    for (Arrival& arrival : workload.arrivals) {
      arrival.request.sampling = {.temperature = 0.9F, .seed = 3, .logprobs = 50};
    }
    const Run together = rig.run(workload);
    BOOST_TEST(together.result.engine.backend.batch_invariant);
    rig.script = erratic(2, {});
    rig.policies.cache = "lru";
    rig.options.enforce_eager = true;
    const Run disturbed = rig.run(workload);
    BOOST_TEST(disturbed.schedule() != together.schedule());
    BOOST_TEST((scores_of(disturbed, 0, 5) == scores_of(together, 0, 5)), name);
  }
}

BOOST_AUTO_TEST_CASE(a_graph_gives_the_bits_of_its_kernels) {
  Rig rig = rig_for(seeded_model("qwen3.5-thin"), "int4");
  const Workload workload = scoring(recording("seeded-qwen3.5-thin").texts);
  const Run replayed = rig.run(workload);
  rig.options.enforce_eager = true;
  const Run eager = rig.run(workload);
  BOOST_TEST((replayed.result.engine.backend.graphs && !eager.result.engine.backend.graphs));
  BOOST_TEST(!eager.result.engine.backend.batch_invariant);
  BOOST_TEST((scores_of(replayed, 0, workload.arrivals.size()) == scores_of(eager, 0, workload.arrivals.size())));
}

BOOST_AUTO_TEST_CASE(a_step_larger_than_was_prepared_for_runs_too) {
  const Recording expected = recording("seeded-qwen3.5-thin");
  Driver driver(seeded_model("qwen3.5-thin"), codecs_of("bf16"), {.name = "cuda", .threads = 2}, expected.texts);
  BOOST_TEST(agrees(expected, driver.score(enough_logprobs), rounded_tolerance, "with no limits given"));
}

BOOST_AUTO_TEST_CASE(what_it_cannot_do_is_refused_by_name) {
  const auto refused = [](const Rig& rig, std::string_view cause) { return refuses([&] { rig.make(); }, cause); };
  const Model model = seeded_model("qwen3.5-thin");
  BOOST_TEST(refused(rig_for(model, "fp32"), "'cuda' cannot attend in fp32"));

  Rig rig = rig_for(model, "bf16");
  rig.table.emplace().set_weights(Dithered12<2, 2>{});
  BOOST_TEST(refused(rig, "weights in Dithered12<2, 2>, for which no kernels were compiled"));
  rig.table.emplace().set_state(Dithered12<3, 7>{});
  BOOST_TEST(refused(rig, "a live state in tiles of 3 x 7"));
  rig.table.emplace().set_keys_and_values(Dithered12<1, 8>{}, Dithered12<1, 7>{});
  BOOST_TEST(refused(rig, "two types of codec"));

  rig = rig_for(model, "bf16");
  rig.options.cache_memory = Bytes{1} << 44;
  BOOST_TEST(refused(rig, "does not fit in memory: " + gpu::device().name));
  rig.options.max_num_batched_tokens = 70000;
  BOOST_TEST(refused(rig, "steps of 70000 tokens"));
  edit_each<AttentionShape>(rig.model.shape, [](auto& mixer) { mixer.head_size = 20; });
  BOOST_TEST(refused(rig, "an attention head of 20"));
}

BOOST_AUTO_TEST_CASE(a_sequence_that_is_copied_to_another_back_end_goes_on_bit_for_bit) {
  const Model model = seeded_model("qwen3.5-thin");
  for (const char* quant : {"bf16", "kv-int8+state-int8"}) {
    check_handover(model, rig_for(model, quant).codecs(), {.name = "cuda", .threads = 1});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
