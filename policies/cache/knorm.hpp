#pragma once
// Devoto et al., A Simple and Effective L2 Norm-Based Strategy for KV Cache Compression, EMNLP 2024. The paper leaves
// the first two layers whole; as in kvpress, all are compacted.

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

inline Scores shortest_keys(const Head& head) {
  Scores scores = head.key_norms();
  for (float& score : scores) {
    score = -score;
  }
  return scores;
}

}  // namespace detail

/// KV eviction: the keys of the smallest length.
struct Knorm : ByScore<detail::shortest_keys> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
