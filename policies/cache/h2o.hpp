#pragma once
// Zhang et al., H2O: Heavy-Hitter Oracle for Efficient Generative Inference of Large Language Models, NeurIPS 2023.
// The paper evicts after every token, which `interval=1` does. Query heads that share a KV head pool their sums.

#include <algorithm>

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

struct HeavyHitters {
  double recent = 0.5;
  void declare(Parameters& p) { p.add("recent", recent, "share of the budget for the latest tokens").between(0, 1); }

  Signals signals() const { return {.attention_sums = true}; }

  Scores score(const Head& head) const {
    Scores scores = head.attention_sums();
    const auto latest = static_cast<Tokens>(recent * static_cast<double>(head.budget()));
    std::fill(scores.end() - std::min<Tokens>(latest, head.size()), scores.end(), always_kept);
    return scores;
  }
};

}  // namespace detail

/// KV eviction: the tokens that have had the most attention so far, and the latest ones.
struct H2o : KeepBest<detail::HeavyHitters> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
