#pragma once
// The baseline that a scorer has to beat.

#include <serve/core/random.hpp>
#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

inline Scores random_scores(const Head& head) {
  const std::uint64_t seed = head.seed();
  Scores scores(head.size());
  for (int token = 0; token < head.size(); ++token) {
    scores[token] = static_cast<float>(random_unit(seed, token));
  }
  return scores;
}

}  // namespace detail

/// KV eviction: a seeded random choice in each head.
struct Random : ByScore<detail::random_scores> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
