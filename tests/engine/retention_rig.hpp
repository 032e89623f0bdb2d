#pragma once
// What the tests of token retention share, on the host and on `cuda`.

#include <map>

#include <nlohmann/json.hpp>

#include <serve/backend/backends.hpp>
#include <serve/policy/by_score.hpp>

#include "tests/engine/rig.hpp"
#include "tests/support/agreement.hpp"

namespace serve::test {

inline const std::vector<std::string> shipped_retentions{
    "streaming-llm", "h2o", "snapkv", "tova", "knorm", "keydiff", "expected-attention", "random", "pyramidkv", "adakv"};

/// Windows are made short, to suit short tests.
inline Rig retaining(Rig rig, const std::string& cache, Tokens budget, Tokens interval = 512) {
  rig.policies.cache = cache;
  rig.options.settings = {{"budget", std::to_string(budget)}, {"interval", std::to_string(interval)}};
  for (const char* windowed : {"snapkv", "pyramidkv", "adakv"}) {
    if (cache.ends_with(windowed)) rig.options.settings["window"] = "4";
  }
  return rig;
}

inline Submission forcing(const ForcedText& text) {
  return {.prompt = text.prompt,
          .max_tokens = std::ssize(text.continuation) + 1,
          .sampling = {.logprobs = enough_logprobs},
          .ignore_eos = true,
          .forced_output = text.continuation};
}

/// For each KV head, the numbers of the tokens that stay.
using Kept = std::vector<std::vector<int>>;

/// Passes everything on, and notes what each compaction kept.
class CompactionWitness final : public Backend {
 public:
  explicit CompactionWitness(const Rig& rig)
      : backend_(make_backend(rig.model, rig.codecs(), {.name = rig.options.backend, .threads = rig.options.threads})) {
  }

  const BackendInfo& info() const override { return backend_->info(); }
  void reserve(const PoolExtent& extent) override {
    thinnings.clear();
    backend_->reserve(extent);
  }
  void execute(const Batch& batch, BatchOutput& output) override { backend_->execute(batch, output); }
  std::unique_ptr<KvEditor> edit(const PageTable& table) override {
    return std::make_unique<Editor>(*this, backend_->edit(table));
  }

  struct Compaction {
    Kept kept;
    std::int64_t pages;  ///< That the survivors are in.
  };
  std::vector<Compaction> thinnings;

 private:
  struct Editor final : KvEditor {
    Editor(CompactionWitness& witness, std::unique_ptr<KvEditor> inner) : witness(witness), inner(std::move(inner)) {}

    detail::Threads& threads() const override { return inner->threads(); }
    void read(int layer_head, KvHalf half, Tokens count, float* rows) const override {
      inner->read(layer_head, half, count, rows);
    }
    const KvScorer* scorer() const override { return inner->scorer(); }
    void rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) override {
      witness.thinnings.push_back({{kept.begin(), kept.end()}, std::ssize(to.pages)});
      inner->rewrite(kept, to, vacated);
    }

    CompactionWitness& witness;
    std::unique_ptr<KvEditor> inner;
  };

  std::unique_ptr<Backend> backend_;
};

/// The tokens that both keep, as a share of those of whichever keeps more.
inline double overlap(const Kept& ours, const Kept& theirs) {
  std::vector<int> both;
  std::size_t our_count = 0;
  std::size_t their_count = 0;
  for (std::size_t layer_head = 0; layer_head < theirs.size(); ++layer_head) {
    std::ranges::set_intersection(ours.at(layer_head), theirs[layer_head], std::back_inserter(both));
    our_count += ours[layer_head].size();
    their_count += theirs[layer_head].size();
  }
  return static_cast<double>(both.size()) / static_cast<double>(std::max(our_count, their_count));
}

/// Lists every signal in the order of tests/oracles/signals_expected.py.
struct SignalSpy {
  std::map<std::string, std::vector<float>>* seen = nullptr;

  Signals signals() const {
    return {
        .recent_queries = 3, .attention_sums = true, .hidden_states = true, .query_moments = true, .moments_from = 4};
  }

  Scores score(const Head& head) const {
    const auto add = [&](const char* name, const float* values, int count) {
      std::copy_n(values, count, std::back_inserter((*seen)[name]));
    };
    const FloatMatrix weights = head.recent_attention();
    add("recent_attention", weights[0], weights.height() * weights.width());
    add("attention_sums", head.attention_sums().data(), head.size());
    for (int member = 0; member < head.group(); ++member) {
      const QueryMoments moments = head.query_moments(member);
      add("query_means", moments.mean.data(), moments.covariance.width());
      add("covariance_rows", moments.covariance[5], moments.covariance.width());
    }
    for (const auto& [name, rows] : {std::pair{"key_columns", head.keys()}, {"value_columns", head.values()}}) {
      for (int i = 0; i < 3 * head.size(); ++i) {
        add(name, rows[i / 3] + 3 + i % 3 * 30, 1);
      }
    }
    const FloatMatrix hidden = head.hidden_states();
    for (int row = 0; head.number() == 0 && row < hidden.height(); ++row) {
      add("hidden_columns", hidden[row] + 7, 1);
    }
    return Scores(head.size());
  }
};

/// Each signal of tiny-qwen3.5, which `rig` runs, has to be within `tolerance` of transformers', relative to its
/// length.
inline void check_signals(Rig rig, double tolerance) {
  const Recording expected = recording("tiny-qwen3.5-thinned");
  std::map<std::string, std::vector<float>> seen;
  rig.add_to_cache = [&](AnyCache& cache) { cache.add(KeepBest<SignalSpy>{{&seen}, {.tokens = 16}}); };
  rig.options.max_num_batched_tokens = 19;  // The window spans two steps, and the first is shared.
  rig.run(together({request(1, 5, 4), forcing(expected.texts.front())}));
  BOOST_TEST(seen.size() == 7);
  for (const auto& [name, ours] : seen) {
    const auto theirs = nlohmann::json::parse(expected.metadata.at(name)).get<std::vector<double>>();
    BOOST_REQUIRE(ours.size() == theirs.size());
    double errors = 0;
    double squares = 0;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      errors += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
      squares += theirs[i] * theirs[i];
    }
    BOOST_TEST(std::sqrt(errors / squares) < tolerance, name << " is off by " << std::sqrt(errors / squares));
  }
}

}  // namespace serve::test
