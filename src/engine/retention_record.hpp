#pragma once
// What is kept of a sequence for token retention: which tokens each KV head still has, and the signals.

#include <cstdint>
#include <span>
#include <vector>

#include <serve/core/batch.hpp>

#include "src/memory/retention_plan.hpp"

namespace serve::detail {

/// For each KV head, the numbers of the tokens that stay, rising.
using Survivors = std::vector<std::vector<int>>;

/// The elements at `numbers`.
template <class T>
std::vector<T> picked(const std::vector<T>& values, const std::vector<int>& numbers) {
  std::vector<T> result;
  result.reserve(numbers.size());
  for (const int number : numbers) {
    result.push_back(values[number]);
  }
  return result;
}

class KeptTokens {
 public:
  /// Of a sequence that has not been compacted.
  explicit KeptTokens(const RetentionPlan& plan);

  /// For a sequence of `total` tokens. Frames are dealt from the front of `pages` as KV heads come to need them, so
  /// those must stay the same from call to call. The table lasts until the next one.
  PageTable table(std::span<const PageId> pages, Tokens total);

  /// The sequence's pages have other ids now.
  void move_frames(std::span<const PageId> from, std::span<const PageId> to);

  /// Brings positions() up to a sequence of `total` tokens.
  void list_up_to(Tokens total);
  std::span<const std::int32_t> positions(int layer_head) const { return positions_[layer_head]; }

  /// What is left of the listed tokens, in no frames yet.
  KeptTokens compacted(const Survivors& survivors) const;

 private:
  const RetentionPlan* plan_;
  Tokens listed_ = 0;
  std::vector<std::vector<std::int32_t>> positions_;  ///< By KV head, as are the next two.
  std::vector<std::vector<Frame>> frames_;
  std::vector<HeadTable> tables_;
  std::vector<std::int64_t> dealt_;  ///< Frames, by the plan's group.
  bool even_ = true;                 ///< All KV heads have the same number, so whole pages serve.
};

// The signals of one sequence, in host memory on every back end. RetentionPlan charges the pool for them.
// Each takes in tokens one at a time and in order, so none depends on how the sequence was cut into steps.

class SignalLog {
 public:
  explicit SignalLog(const RetentionPlan& plan);

  /// What the back end is to copy out of a segment whose `kv` is set; null if nothing. It lasts until take_in().
  const Watch* watch(const Segment& segment, Tokens next_compaction);
  /// After the step, which has brought the sequence to `total` tokens.
  void take_in(Tokens total);
  void thin(const Survivors& survivors);

  /// Of one of the last `recent_queries` positions.
  const float* recent_query(int layer, int query_head, Tokens position) const;
  QueryMoments moments(int layer, int query_head) const;
  std::span<const std::uint64_t> attention(int layer_head) const { return attention_[layer_head]; }
  FloatMatrix hidden_states(int layer) const;
  std::span<float> own_scores(int layer_head, int tokens);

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
  std::vector<std::vector<std::uint64_t>> attention_;  ///< By KV head, as is the next.
  std::vector<std::vector<float>> own_scores_;
};

/// What the engine keeps of a resident that may be compacted.
struct RetentionRecord {
  explicit RetentionRecord(const RetentionPlan& plan) : tokens(plan), signals(plan) {}

  KeptTokens tokens;
  SignalLog signals;
};

}  // namespace serve::detail
