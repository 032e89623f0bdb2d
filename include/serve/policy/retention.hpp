#pragma once
// The contract of KV eviction: which tokens of a live sequence stay. docs/kv-eviction.md has complete examples.
//
// A sequence is compacted when its prompt has been computed and every `interval` tokens after that, once it is longer
// than its budget. Those are positions and not steps, so the text does not depend on the schedule.

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <serve/core/request.hpp>
#include <serve/quant/float_matrix.hpp>

namespace serve {
namespace detail {
class Compaction;
}

/// The most that a sequence keeps. It is known without tensors, so admission and the simulator count with it.
struct Budget {
  Tokens tokens = 2048;   ///< For each KV head.
  Tokens interval = 512;  ///< Generated tokens from one compaction to the next.
  /// If not empty, what each attention layer's heads keep in place of `tokens`, which still says when compaction
  /// begins.
  std::vector<Tokens> by_layer;
  bool heads_share = false;  ///< It binds only the sum over a layer's heads.

  Tokens of_layer(int layer) const { return by_layer.empty() ? tokens : by_layer[layer]; }
};

/// What `sim` charges for a compaction, if a policy knows better than the rule in docs/simulator.md.
struct RetentionCost {
  static constexpr double by_rule = -1;

  double scoring = by_rule;  ///< Operations for each token of each KV head.
  double moved = 1;          ///< The share of the tokens that it would have to read or write on a GPU.
};

/// What is recorded while a sequence runs, and charged to the pool. Tokens, keys and values need no recording.
struct Signals {
  /// A sequence that is no longer than this is not compacted, and a prefix hit leaves so many tokens to compute.
  Tokens recent_queries = 0;
  bool own_scores = false;
  // With any of these three, a sequence that may be compacted takes no prefix hit.
  bool attention_sums = false;
  bool hidden_states = false;
  bool query_moments = false;
  Tokens moments_from = 0;  ///< The queries before this position are left out of the moments.
  RetentionCost cost;
};

/// Of one query head, over the whole sequence, before rotation.
struct QueryMoments {
  std::span<const float> mean;
  FloatMatrix covariance;
};

/// One KV head of one attention layer, as it is about to be compacted. Its tokens are numbered from 0, oldest first.
/// Asking for a signal that was not declared is a PolicyError.
class Head {
 public:
  Head(detail::Compaction& compaction, int layer_head) : compaction_(&compaction), layer_head_(layer_head) {}

  const Request& request() const;  ///< Its `computed` is the sequence's length.
  int layer() const;               ///< Among the attention layers.
  int number() const;              ///< Among the layer's KV heads.
  int group() const;               ///< How many query heads it serves.
  Tokens budget() const;           ///< The layer's, for each head.
  /// For random_bits and its kin. It depends on the request's seed, the head and the sequence's length alone.
  std::uint64_t seed() const;

  int size() const { return static_cast<int>(positions().size()); }
  /// Where in the sequence each token is.
  std::span<const std::int32_t> positions() const;
  /// The sequence's token ids, by position.
  std::span<const TokenId> text() const;

  // A row for each token, as the codecs decode it. Keys are normalised and rotated. Each call reads them anew, and
  // on a GPU brings them to the host.
  FloatMatrix keys() const;
  FloatMatrix values() const;

  // These four and recent_attention_sums() are computed where the keys and values are, so only the result travels.
  std::vector<float> key_norms() const;
  std::vector<float> value_norms() const;
  /// The sum of the keys, each times its token's weight.
  std::vector<float> sum_of_keys(std::span<const float> weights) const;
  /// For each key k, `linear . k`, plus `k . quadratic . k` if that square is given.
  std::vector<float> project_keys(std::span<const float> linear, const FloatMatrix& quadratic = {}) const;

  int width() const;  ///< Of a key or a value.
  /// In radians a position. Value i of a head turns with value i + size().
  std::span<const float> rotary_frequencies() const;

  /// The attention layer's own last queries, normalised and rotated: row `member * recent_queries + i`, oldest first.
  FloatMatrix recent_queries() const;
  /// In the same rows, the weight that each of them gives each token. It is 0 for tokens after the query.
  FloatMatrix recent_attention() const;
  /// For each token, the sum of its column of recent_attention().
  std::vector<float> recent_attention_sums() const;
  QueryMoments query_moments(int member) const;
  /// For each token, the weights that all queries so far have given it, summed over the group too.
  std::vector<float> attention_sums() const;
  /// The residual stream as it enters the layer, for the last tokens: those that are new since the last compaction.
  FloatMatrix hidden_states() const;
  /// For each token, a number of the policy's own. It starts at 0, and stays with its token.
  std::span<float> own_scores() const;

 private:
  detail::Compaction* compaction_;
  int layer_head_;
};

/// One attention layer that holds more than its budget.
class Selection {
 public:
  Selection(detail::Compaction& compaction, std::span<const Head> heads) : compaction_(&compaction), heads_(heads) {}

  std::span<const Head> heads() const { return heads_; }
  Tokens budget() const { return heads_.front().budget(); }

  /// Has a head keep these of its tokens, in any order, and lose the others. One that is not named keeps all.
  void keep(const Head& head, std::vector<int> tokens);
  /// For each list of distinct ranks, the largest bound that `count` of them reach; 0 if it has fewer.
  std::vector<std::uint64_t> cutoffs(std::span<const std::vector<std::uint64_t>> lists, Tokens count) const;
  /// Throws the PolicyError that names the policy, the step and `rule`.
  [[noreturn]] void fail(const std::string& rule) const;

 private:
  detail::Compaction* compaction_;
  std::span<const Head> heads_;
};

/// `budget` and an optional `Signals signals() const` are asked once, when the parameters have been set. `select` is
/// not called on `sim`. It is called again when a preempted request recomputes, and must then choose as before.
/// If it is `const` and the policy has `static constexpr bool thread_safe = true`, it is called for several layers at
/// once, on the back end's threads.
template <class P>
concept TokenRetention = requires(P policy, int attention_layers, Selection& layer) {
  { policy.budget(attention_layers) } -> std::same_as<Budget>;
  policy.select(layer);
};

namespace detail {
template <class P>
concept SelectsOnAnyThread = requires(const P policy, Selection& layer) {
  requires P::thread_safe;
  policy.select(layer);
};
}  // namespace detail

}  // namespace serve
