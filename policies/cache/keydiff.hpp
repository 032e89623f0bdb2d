#pragma once
// Park et al., KeyDiff: Key Similarity-Based KV Cache Eviction for Long-Context LLM Inference in Resource-Constrained
// Environments, 2025. The paper also compresses a prompt block by block; as in kvpress, it is read whole first.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

inline Scores unusual_keys(const Head& head) {
  std::vector<float> to_unit = head.key_norms();
  for (float& norm : to_unit) {
    norm = 1 / std::max(norm, 1e-12F);
  }
  // Its length scales all of a head's scores alike, but heads may share a budget.
  const std::vector<float> mean = head.sum_of_keys(to_unit);
  const float mean_norm = std::max(std::sqrt(std::inner_product(mean.begin(), mean.end(), mean.begin(), 0.0F)), 1e-12F);
  Scores scores = head.project_keys(mean);
  for (int token = 0; token < head.size(); ++token) {
    scores[token] *= -to_unit[token] / mean_norm;
  }
  return scores;
}

}  // namespace detail

/// KV eviction: the keys that point furthest from the mean direction.
struct Keydiff : ByScore<detail::unusual_keys> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
