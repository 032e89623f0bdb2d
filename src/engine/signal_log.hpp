#pragma once
// The signals of one sequence, in host memory on every back end. RetentionPlan charges the pool for them.
// Each takes in tokens one at a time and in order, so none depends on how the sequence was cut into steps.

#include <cstdint>
#include <span>
#include <vector>

#include "src/engine/kept_tokens.hpp"

namespace serve::detail {

class SignalLog {
 public:
  explicit SignalLog(const RetentionPlan& plan);

  /// What the back end is to copy out of a segment whose `kv` is set; null if nothing. It lasts until take_in().
  const Watch* watch(const Segment& segment, Tokens next_thinning);
  /// After the step, which has brought the sequence to `total` tokens.
  void take_in(Tokens total);
  void thin(const Survivors& survivors);

  /// Of one of the last `recent_queries` positions.
  const float* recent_query(int layer, int query_head, Tokens position) const;
  QueryMoments moments(int layer, int query_head) const;
  std::span<const std::uint64_t> attention(int lane) const { return attention_[lane]; }
  FloatMatrix hidden_states(int layer) const;
  std::span<float> own_scores(int lane, int tokens);

 private:
  void add_to_moments(Tokens first, Tokens end);

  const RetentionPlan* plan_;
  int row_floats_;  ///< In a token's queries, of all layers.
  Watch watch_;
  std::vector<float> step_queries_;
  std::vector<float> recent_queries_;  ///< A ring, by position.
  Tokens counted_ = 0;                 ///< Queries in the moments.
  FloatMatrix means_;                  ///< A row for each layer and query head.
  FloatMatrix scatters_;               ///< A square for each: the sum of the products of deviations from the mean.
  std::vector<float> hidden_;
  std::vector<std::vector<std::uint64_t>> attention_;  ///< By lane, as is the next.
  std::vector<std::vector<float>> own_scores_;
};

/// What the engine keeps of a resident that may be thinned.
struct RetentionRecord {
  explicit RetentionRecord(const RetentionPlan& plan) : tokens(plan), signals(plan) {}

  KeptTokens tokens;
  SignalLog signals;
};

}  // namespace serve::detail
