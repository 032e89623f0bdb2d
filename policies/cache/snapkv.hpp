#pragma once
// Li et al., SnapKV: LLM Knows What You Are Looking for Before Generation, NeurIPS 2024, with kvpress's defaults.

#include <algorithm>

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

struct WindowAttention {
  int window = 64;
  int reach = 2;

  void declare(Parameters& p) {
    p.add("window", window, "last tokens whose queries vote, and which stay").between(1, 4096);
    p.add("reach", reach, "neighbours on each side that a score is averaged with").between(0, 4096);
  }

  Signals signals() const { return {.recent_queries = window}; }

  Scores score(const Head& head) const {
    const Scores votes = head.recent_attention_sums();
    const auto older = static_cast<int>(std::ranges::lower_bound(head.positions(), head.request().computed - window) -
                                        head.positions().begin());
    Scores scores(head.size(), always_kept);
    for (int token = 0; token < older; ++token) {
      scores[token] = 0;
      for (int near = std::max(0, token - reach); near < std::min(older, token + reach + 1); ++near) {
        scores[token] += votes[near];
      }
    }
    return scores;
  }
};

}  // namespace detail

/// KV eviction: what the last queries attend to, with its neighbours.
struct Snapkv : KeepBest<detail::WindowAttention> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
