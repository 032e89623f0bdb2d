#pragma once
// Oren et al., Transformers are Multi-State RNNs, EMNLP 2024. The paper evicts after every token, which `interval=1`
// does. As in kvpress, the last token always stays.

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

struct LastAttention {
  static constexpr bool per_layer = true;

  Signals signals() const { return {.recent_queries = 1}; }

  Scores score(const Head& head) const {
    Scores scores = head.recent_attention_sums();
    scores.back() = always_kept;
    return scores;
  }
};

}  // namespace detail

/// KV eviction: what the last query attends to, over all of a layer's heads.
struct Tova : KeepBest<detail::LastAttention> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
