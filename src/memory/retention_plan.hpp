#pragma once
// When a sequence is compacted, and how much of the pool it takes in between. It needs no tensors, so it is the same on
// every back end. Room is counted in tokens, as a layout takes it; signals are charged as further whole pages.

#include <algorithm>
#include <string>
#include <vector>

#include <serve/model/shape.hpp>
#include <serve/policy/wiring.hpp>
#include <serve/quant/codec_table.hpp>

namespace serve::detail {

/// `first` is always a sequence's first_compaction(), and `compacted_at` the position of its last compaction, or 0.
class RetentionPlan {
 public:
  /// Keeps every token.
  RetentionPlan() = default;
  /// Throws PolicyError for a budget or signals that make no sense.
  RetentionPlan(const Wiring::Retention& policy, const ModelShape& shape, const CodecTable& codecs, Tokens block_size);
  /// For a model whose every layer slides: a sequence's pages are a ring with room for `most` tokens.
  static RetentionPlan sliding(Tokens most) {
    RetentionPlan plan;
    plan.ring_ = most;
    return plan;
  }

  /// Whether a sequence of this length writes over its own pages, and so cannot share them.
  bool wraps(Tokens total) const { return total > ring_; }

  /// all_tokens if the request reaches its output limit before one is due.
  Tokens first_compaction(Tokens prompt_length, Tokens limit) const;
  Tokens next_compaction(Tokens first, Tokens compacted_at) const {
    return compacted_at == 0 ? first : compacted_at + budget_.interval;
  }
  /// The longest prefix hit that leaves every signal as it would be without one.
  Tokens longest_hit(Tokens first) const;

  /// For a sequence that has `total` tokens, with no compaction since `compacted_at`.
  Tokens room(Tokens first, Tokens compacted_at, Tokens total) const {
    return first == all_tokens ? std::min(total, ring_)
                               : block_size_ * (kv_pages(compacted_at, total) + signal_pages(compacted_at, total));
  }
  /// The most on the way to `total` tokens, with the compactions that are due.
  Tokens peak_room(Tokens first, Tokens compacted_at, Tokens total) const {
    return first == all_tokens ? std::min(total, ring_) : peak_when_compacted(first, compacted_at, total);
  }
  /// Over all KV heads, if each keeps its whole budget.
  Tokens mean_dropped(Tokens compacted_at) const {
    return compacted_at == 0 ? 0 : compacted_at - kept(compacted_at) / layers_;
  }

  /// Of a compaction at which the average KV head holds `held` tokens, `fresh` of them new since the last.
  double scoring_operations(Tokens held, Tokens fresh) const;

  const std::string& policy() const { return policy_; }
  const Budget& budget() const { return budget_; }
  const Signals& signals() const { return signals_; }
  const AttentionShape& attention() const { return attention_; }
  int layers() const { return layers_; }  ///< Those with attention.
  int layer_heads() const { return layers_ * attention_.kv_heads; }
  int hidden() const { return hidden_; }
  Tokens block_size() const { return block_size_; }
  const std::vector<float>& frequencies() const { return frequencies_; }
  /// The attention layers, grouped by the size of their frames. KV heads of one group can use each other's.
  const std::vector<std::vector<int>>& frame_groups() const { return frame_groups_; }

 private:
  void check() const;
  Tokens peak_when_compacted(Tokens first, Tokens compacted_at, Tokens total) const;
  /// By one head of each layer, summed.
  Tokens kept(Tokens compacted_at) const;
  std::int64_t kv_pages(Tokens compacted_at, Tokens total) const;
  std::int64_t signal_pages(Tokens compacted_at, Tokens total) const;

  std::string policy_;
  Budget budget_{.tokens = all_tokens};
  Signals signals_;
  AttentionShape attention_;
  Tokens ring_ = all_tokens;
  int layers_ = 1;
  int hidden_ = 0;
  Tokens block_size_ = 1;
  Bytes page_ = 1;
  std::vector<float> frequencies_;
  std::vector<std::vector<int>> frame_groups_;
};

}  // namespace serve::detail
