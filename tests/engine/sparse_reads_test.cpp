// Sparse reads: which pages are read, what that costs, and that no schedule shows in it.

#include <serve/policies/cache/quest.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/loader/hub/hub.hpp"
#include "tests/engine/retention_rig.hpp"
#include "tests/engine/tiers_rig.hpp"
#include "tests/support/instruction_sets.hpp"

BOOST_AUTO_TEST_SUITE(sparse_reads)

using namespace serve;
using namespace serve::test;

Rig sparse(Rig rig, Tokens budget, int page = 4, const std::string& cache = "quest") {
  rig.policies.cache = cache;
  rig.options.settings = {{"budget", std::to_string(budget)}, {"page", std::to_string(page)}, {"dense-layers", "0"}};
  return rig;
}

Submission sampled(Submission submission) {
  submission.sampling = {.temperature = 1, .seed = 1, .logprobs = 8};
  return submission;
}

CodecTable with_quest(CodecTable codecs, const ReadBudget& budget) {
  codecs.set_sparse_read(detail::sparse_read_of(Quest{budget}, "quest"));
  return codecs;
}

/// Passes batches of one segment on, and keeps the pages that each sparse one has read, but for the dense layers'.
class PageWitness final : public Backend {
 public:
  PageWitness(const Rig& rig, const ReadBudget& budget)
      : backend_(make_backend(rig.model, with_quest(rig.codecs(), budget), {.name = rig.options.backend})),
        of_step_(std::size_t{1} * rig.model.shape.layer_heads() * budget.pages(), -1) {}

  const BackendInfo& info() const override { return backend_->info(); }
  void reserve(const PoolExtent& extent) override { backend_->reserve(extent); }
  void execute(const Batch& batch, BatchOutput& output) override {
    Batch asking = batch;
    asking.segments.front().chosen_pages = of_step_.data();
    backend_->execute(asking, output);
    std::ranges::copy_if(of_step_, std::back_inserter(pages), [](int page) { return page >= 0; });
  }

  std::vector<int> pages;

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<int> of_step_;
};

BOOST_AUTO_TEST_CASE(quest_reads_the_pages_that_numpy_chooses_and_the_same_log_probabilities_follow) {
  Rig rig{.policies = {.cache = "quest", .quant = "fp32"}};
  try {
    rig.model = open_model("HuggingFaceTB/SmolLM2-135M-Instruct");
  } catch (const detail::HubUnreachable& error) {
    return skip(error.what());
  }
  const Recording expected = recording("quest");
  const std::vector<int> pages = nlohmann::json::parse(expected.metadata.at("pages"));
  rig.size_pool(64);
  rig.options.settings = {{"budget", expected.metadata.at("budget")}};
  const auto witness = std::make_shared<PageWitness>(
      rig, ReadBudget{.tokens = std::stoi(expected.metadata.at("budget")), .dense_layers = 2});
  rig.options.loaded_backend = witness;
  const Run run = rig.run(together({forcing(expected.texts.front())}));
  BOOST_TEST(pages.size() == 8 * 28 * 3 * 5U);
  BOOST_TEST(witness->pages == pages);
  BOOST_TEST(agrees(expected, {run[0].output}, exact_tolerance, "quest"));
}

BOOST_AUTO_TEST_CASE(every_kernel_set_reads_the_same_pages) {
  std::optional<std::vector<Sample>> first;
  for (const BackendOptions& backend : real_backends()) {
    Rig rig = sparse(real("llama", backend.name), 16, 4, "mean-key");
    rig.policies.quant = "fp32";
    rig.options.instruction_set = backend.instruction_set;
    rig.options.settings["pooling"] = "sum";
    const std::vector<Sample> output = rig.run(together({sampled(request(1, 50, 12))}))[0].output;
    if (!first) first = output;
    BOOST_TEST(std::ranges::max(differences(*first, output, 4)) < exact_tolerance.largest, label(backend));
  }
}

BOOST_AUTO_TEST_CASE(with_room_for_everything_it_is_the_dense_model) {
  for (const char* model : {"llama", "qwen3.5-thin"}) {
    const Workload workload = together({sampled(request(1, 30, 11))});
    const std::vector<Sample> dense = real(model).run(workload)[0].output;
    BOOST_TEST((sparse(real(model), 40).run(workload)[0].output == dense));
    // The query at position 36 is the first to see ten pages.
    const std::vector<Sample> narrower = sparse(real(model), 36).run(workload)[0].output;
    BOOST_TEST((std::ranges::mismatch(dense, narrower).in1 - dense.begin()) == 7);
  }
}

BOOST_AUTO_TEST_CASE(no_schedule_tier_or_rejected_draft_changes_a_bit) {
  const auto rig_of = [](const char* model, const char* quant, const char* drafter, const char* backend = "cpu") {
    Rig rig = sparse(real(model, backend), 6, 2);
    rig.policies.quant = quant;
    rig.policies.drafter = drafter;
    return rig;
  };
  const std::vector rigs{rig_of("llama", "bf16", "none"), rig_of("qwen3.5-thin", "kv-int4", "none"),
                         rig_of("llama", "kv-fp8", "ngram"), rig_of("qwen3.5-untied", "bf16", "mtp")};
  StormCoverage coverage;
  for (std::uint64_t seed = 0; seed < 3 * rigs.size(); ++seed) {
    BOOST_TEST_CONTEXT("seed " << seed) { Storm(rigs[seed % rigs.size()], seed, 24).check(coverage, 22); }
  }
  coverage.require_all();
}

BOOST_AUTO_TEST_CASE(the_block_size_and_the_threads_do_not_show) {
  Rig rig = sparse(real("llama"), 1056, 16);
  const Workload workload = together({sampled(request(1, 1200, 20))});
  const std::vector<Sample> expected = rig.run(workload)[0].output;
  rig.options.block_size = 48;
  rig.options.threads = 3;
  BOOST_TEST((rig.run(workload)[0].output == expected));
}

BOOST_AUTO_TEST_CASE(what_sparse_queries_have_left_is_not_reused_for_a_prompt) {
  for (const char* model : {"llama", "qwen3.5-thin"}) {
    Rig rig = sparse(real(model), 8, 4, "lru+every-block+quest");
    rig.options.block_size = 4;
    const std::vector<TokenId> prompt{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13};
    const std::vector<TokenId> answer{9, 8, 7, 6, 5, 4, 3, 2, 1, 2, 3, 4};
    std::vector<TokenId> both = prompt;
    both.insert(both.end(), answer.begin(), answer.end());
    const Submission first = sampled({.prompt = prompt, .max_tokens = 12, .ignore_eos = true, .forced_output = answer});
    const Submission next = sampled({.prompt = both, .max_tokens = 3, .ignore_eos = true});
    const Run run = rig.run(in_turn({first, next}));
    BOOST_TEST(run[1].prefix_hit_tokens == 12);
    BOOST_TEST((run[1].output == rig.run(together({next}))[0].output));
  }
}

BOOST_AUTO_TEST_CASE(sim_charges_for_summaries_and_for_the_pages_that_are_read) {
  const ModelShape shape = open_model("llama-3.1-8b").shape;
  const CodecTable codecs = with_quest({}, {.tokens = 2048});
  BOOST_TEST(footprint(shape, codecs, 16).page == 17 * 131072);
  DeviceProfile profile = load_profile("h100");
  profile.arithmetic.codec = DeviceProfile::unlimited;
  StepLoad dense;
  dense.add({.start = 32767, .count = 1});
  StepLoad load;
  load.add({.start = 32767, .count = 1, .sparse = 1});
  const StepCost all = CostModel(profile, shape, {}).cost(dense);
  const StepCost some = CostModel(profile, shape, codecs).cost(load);
  // The paper's share, less the half of the newest page that is empty.
  for (const Cause cause : {Cause::kv, Cause::attention}) {
    BOOST_TEST(some[cause] / all[cause] == 1.0 / 16 + (2048 - 7.0) / 32768, boost::test_tools::tolerance(1e-6));
  }
  BOOST_TEST(CostModel(profile, shape, codecs).cost(dense)[Cause::kv] / all[Cause::kv] == 1.0,
             boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(a_recomputed_output_is_charged_as_sparse) {
  StepLoad load;
  load.add({.start = 0, .count = 103, .sparse = 3});
  BOOST_TEST(load.prefill_pairs - load.sparse_prefill_pairs == 100 * 101 / 2);
  BOOST_TEST(load.prefill_context - load.sparse_prefill_context == 100);
}

BOOST_AUTO_TEST_CASE(what_cannot_work_is_refused_by_name) {
  const auto refused_for = [](const Rig& rig, std::string_view cause) { return refuses([&] { rig.make(); }, cause); };
  Rig rig = plain_on_paper();
  BOOST_TEST(refused_for(sparse(rig, 3), "with a budget of 3 tokens"));
  rig.policies.cache = "quest+mean-key";
  BOOST_TEST(refused_for(rig, "beside mean-key"));
  rig.policies.cache = "quest+snapkv";
  BOOST_TEST(refused_for(rig, "beside snapkv"));
  rig.policies = {.cache = "quest", .quant = "kivi"};
  BOOST_TEST(refused_for(rig, "has a KV window"));
  rig.policies.quant = "bf16";
  rig.options.block_size = 24;
  BOOST_TEST(refused_for(rig, "16 tokens under one summary"));
  rig.options.block_size = 16;
  rig.options.settings = {{"dense-layers", "99"}};
  BOOST_TEST(refused_for(rig, "which stay dense"));
  rig.model = open_model("gpt-oss-20b");
  BOOST_TEST(refused_for(rig, "sliding window"));

  Rig loaded = sparse(real("llama"), 16);
  loaded.options.loaded_backend = make_backend(loaded.model, {}, {});
  BOOST_CHECK_THROW(loaded.run(together({request(1, 20, 2)})), Error);
}

BOOST_AUTO_TEST_SUITE_END()
