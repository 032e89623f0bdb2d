// Token retention on the device, against transformers and `reference`.

#include <serve/policies/cache/random.hpp>
#include <serve/policy/blocks/budgets.hpp>

#include "src/backend/cuda/kv_editor.hpp"
#include "tests/cuda/twins.hpp"
#include "tests/engine/retention_rig.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(retention)

Rig trained_on(const std::string& backend, const std::string& quant = "bf16") {
  Rig rig{.model = open_model(source_path("tests/data/tiny-qwen3.5")),
          .options = {.backend = backend, .threads = 1, .max_num_seqs = 4, .max_num_batched_tokens = 64},
          .policies = {.quant = quant}};
  rig.size_pool(64, 4);
  return rig;
}

// A few roundings to bf16 lie between a token and its signals, each of about 0.002.
BOOST_AUTO_TEST_CASE(signals_agree_with_transformers) { check_signals(trained_on("cuda"), 0.02); }

// Near ties fall the other way in bf16, as they do on `cpu`: knorm and tova each have 4 among their 64 tokens.
BOOST_AUTO_TEST_CASE(the_scorers_keep_what_they_keep_on_reference) {
  ForcedText text = recording("tiny-qwen3.5-thinned").texts.front();
  text.continuation.resize(1);
  std::vector<std::pair<Rig, std::shared_ptr<CompactionWitness>>> sides;
  for (const char* backend : {"cuda", "reference"}) {
    Rig rig = trained_on(backend, "kv-int8");
    rig.options.loaded_backend = sides.emplace_back(rig, std::make_shared<CompactionWitness>(rig)).second;
    sides.back().first = rig;
  }
  double same = 0;
  for (const std::string& policy : shipped_retentions) {
    for (const auto& [rig, witness] : sides) {
      retaining(rig, policy, 16).run(together({forcing(text)}));
    }
    same += overlap(sides[0].second->thinnings.at(0).kept, sides[1].second->thinnings.at(0).kept);
  }
  BOOST_TEST(same / static_cast<double>(shipped_retentions.size()) > 0.95);
}

/// Compares each of a Head's reductions with the same sums over its rows, in double.
struct ReductionCheck {
  int* heads_seen = nullptr;

  Signals signals() const { return {.recent_queries = 40}; }

  static void expect_close(const std::vector<float>& ours, int count, const auto& exact) {
    BOOST_REQUIRE(std::ssize(ours) == count);
    double errors = 0;
    double squares = 0;
    for (int i = 0; i < count; ++i) {
      errors += std::pow(ours[i] - exact(i), 2);
      squares += std::pow(exact(i), 2);
    }
    BOOST_TEST(std::sqrt(errors / squares) < 1e-5);
  }

  Scores score(const Head& head) const {
    const auto sum = [](int count, const auto& term) {
      double total = 0;
      for (int i = 0; i < count; ++i) {
        total += term(i);
      }
      return total;
    };
    const int width = head.width();
    const FloatMatrix keys = head.keys();
    const FloatMatrix values = head.values();
    const FloatMatrix attention = head.recent_attention();
    const Table numbers = Table::random(head.seed(), width + 1, std::max(width, head.size()));
    const float* vector = &numbers.values.back() + 1 - std::max(width, head.size());
    const FloatMatrix square(width, width);
    std::copy_n(numbers.values.begin(), width * width, square[0]);
    const auto dot = [&](const float* left, const float* right) {
      return sum(width, [&](int i) { return double{left[i]} * right[i]; });
    };
    expect_close(head.key_norms(), head.size(), [&](int t) { return std::sqrt(dot(keys[t], keys[t])); });
    expect_close(head.value_norms(), head.size(), [&](int t) { return std::sqrt(dot(values[t], values[t])); });
    expect_close(head.sum_of_keys({vector, vector + head.size()}), width,
                 [&](int i) { return sum(head.size(), [&](int t) { return vector[t] * keys[t][i]; }); });
    expect_close(head.project_keys({vector, vector + width}), head.size(), [&](int t) { return dot(vector, keys[t]); });
    expect_close(head.project_keys({vector, vector + width}, square), head.size(), [&](int t) {
      return dot(vector, keys[t]) + sum(width, [&](int i) { return keys[t][i] * dot(square[i], keys[t]); });
    });
    expect_close(head.recent_attention_sums(), head.size(),
                 [&](int t) { return sum(attention.height(), [&](int query) { return attention[query][t]; }); });
    ++*heads_seen;
    return Scores(head.size());
  }
};

BOOST_AUTO_TEST_CASE(reductions_equal_sums_over_the_rows) {
  for (const auto& [backend, quant] : {std::pair{"cuda", "bf16"}, {"cuda", "kv-int4"}, {"cpu", "kv-int4"}}) {
    BOOST_TEST_INFO_SCOPE(backend << ", " << quant);
    Rig rig = trained_on(backend, quant);
    int heads_seen = 0;
    rig.add_to_cache = [&](AnyCache& cache) { cache.add(KeepBest<ReductionCheck>{{&heads_seen}, {.tokens = 45}}); };
    rig.run(together({request(1, 75, 2)}));
    BOOST_TEST(heads_seen == rig.model.shape.layer_heads());
  }
}

/// Its choice does not depend on rounding. A long context is split among tasks, of which some lie beyond a short KV
/// head.
Run thinned_at_random(const std::string& backend, const std::string& model, const std::string& quant, bool even,
                      Tokens budget) {
  Rig rig = real(model, backend);
  rig.options.max_num_seqs = 4;
  rig.options.max_num_batched_tokens = 100;
  rig.policies = {.cache = "lru", .quant = quant};
  rig.size_pool(24, 4);
  rig.add_to_cache = [&](AnyCache& cache) { even ? cache.add(Random{}) : cache.add(AcrossHeads<Pyramid<Random>>{}); };
  rig.options.settings = {{"budget", std::to_string(budget)}, {"interval", "4"}};
  rig.script = [](Step& step) {
    for (const Request& resident : step.resident()) {
      if (resident.generated == 6 && resident.preemptions == 0) step.preempt(resident);
    }
    serve_in_order(step);
  };
  const auto made_up = [&](std::uint64_t seed, Tokens count) {
    return Prompt::made_up(seed, count).spell(rig.model.text_vocabulary);
  };
  return rig.run(together({forcing({made_up(1, 130), made_up(2, 8)}), forcing({made_up(1, 70), made_up(3, 8)})}));
}

BOOST_AUTO_TEST_CASE(what_follows_a_thinning_agrees_with_reference) {
  for (const auto& [model, quant, even] :
       {std::tuple{"qwen3.5-thin", "bf16", true}, {"qwen3.5-untied", "bf16", false}, {"qwen3", "kv-int8", false}}) {
    const Run theirs = thinned_at_random("reference", model, quant, even, 50);
    Recording expected = recording("tiny-qwen3.5-thinned");
    expected.rows = {theirs[0].output, theirs[1].output};
    expected.texts.resize(2);
    const auto agreement = [&](const Run& run) {
      return agrees(expected, {run[0].output, run[1].output}, rounded_tolerance, model);
    };
    BOOST_TEST(agreement(thinned_at_random("cuda", model, quant, even, 50)));
    BOOST_TEST(!agreement(thinned_at_random("reference", model, quant, even, 20)));
  }
}

/// The survivors go to the pages that they came from, by way of the device's idle memory or of the host's.
BOOST_AUTO_TEST_CASE(compaction_in_place_keeps_the_chosen_tokens_as_they_were) {
  constexpr int tokens = 40;
  for (const auto& [scheme, has_idle_memory] : {std::pair{"bf16", true}, {"bf16", false}, {"kv-int4", true}}) {
    ModelShape shape = ragged_heads();
    edit_each<AttentionShape>(shape, [](auto& mixer) { mixer.query_heads = mixer.kv_heads = 2; });
    Twins twins(shape, scheme);
    const Segment segment = twins.feed(0, tokens);
    gpu::Forward forward = twins.begin_step({segment});
    const int width = shape.attention().kv_width();
    const gpu::Activations projected = twins.work.projected;
    twins.upload(Table::random(1, tokens, projected.stride), projected);
    forward.attention(1, {projected, projected.from_column(2 * width), projected.from_column(3 * width)});

    gpu::DeviceKvEditor::Staging staging;
    gpu::DeviceKvEditor editor(twins.pool, twins.stream, twins.host.threads,
                               has_idle_memory ? twins.work.idle() : std::span<std::byte>{}, staging, segment.kv);
    const auto rows_at = [&](int layer_head, KvHalf half, const std::vector<int>& indices) {
      Table all(tokens, shape.attention().head_size);
      editor.read(layer_head, half, tokens, all.values.data());
      std::vector<float> chosen;
      for (const int index : indices) {
        chosen.insert(chosen.end(), all.rows()[index], all.rows()[index + 1]);
      }
      return chosen;
    };
    const std::vector<std::vector<int>> kept{{1, 17, 39}, {2, 15, 16}};
    const std::vector before{rows_at(0, KvHalf::keys, kept[0]), rows_at(1, KvHalf::values, kept[1])};
    BOOST_TEST(rows_at(0, KvHalf::keys, {0, 1, 2}) != before[0]);
    editor.rewrite(kept, segment.kv, {});
    BOOST_TEST(rows_at(0, KvHalf::keys, {0, 1, 2}) == before[0]);
    BOOST_TEST(rows_at(1, KvHalf::values, {0, 1, 2}) == before[1]);
  }
}

BOOST_AUTO_TEST_CASE(the_invariant_mode_holds_with_attention_sums) {
  Rig rig = retaining(real("qwen3", "cuda"), "h2o", 12, 3);
  rig.options.max_num_seqs = 4;
  rig.options.max_num_batched_tokens = 100;
  rig.options.batch_invariant = true;
  Workload workload = overlapping_prompts(1, 3, 50);
  for (Arrival& arrival : workload.arrivals) {
    arrival.request.sampling.logprobs = 50;
  }
  const Run together = rig.run(workload);
  rig.script = erratic(2, {});
  const Run disturbed = rig.run(workload);
  BOOST_TEST(together.result.totals.thinnings > 2);
  for (int i = 0; i < 3; ++i) {
    BOOST_TEST((disturbed[i].output == together[i].output));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
