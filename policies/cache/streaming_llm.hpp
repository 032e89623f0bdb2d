#pragma once
// Xiao et al., Efficient Streaming Language Models with Attention Sinks, ICLR 2024. As in kvpress and unlike in the
// paper, tokens keep their positions, so a sequence still cannot outgrow the model's length.

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

struct SinksAndRecency {
  Tokens sinks = 4;
  void declare(Parameters& p) { p.add("sinks", sinks, "first tokens that always stay").at_least(0); }

  Scores score(const Head& head) const {
    Scores scores;
    for (const Tokens position : head.positions()) {
      scores.push_back(position < sinks ? always_kept : static_cast<float>(position));
    }
    return scores;
  }
};

}  // namespace detail

/// KV eviction: the first few tokens and the most recent ones.
struct StreamingLlm : KeepBest<detail::SinksAndRecency> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
