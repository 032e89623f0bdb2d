#pragma once
#include <serve/policy/by_score.hpp>

/// Higher stays.
inline serve::Scores lengths_of_values(const serve::Head& head) {
  serve::Scores scores = head.value_norms();
  for (int token = 0; token < head.size(); ++token) {
    const serve::Tokens position = head.positions()[token];
    const bool at_an_end = position < 4 || position >= head.request().computed - head.budget() / 2;
    if (at_an_end) scores[token] = serve::always_kept;
  }
  return scores;
}

/// KV eviction: the first tokens, the latest, and those between them that have the largest values.
struct LargeValues : serve::ByScore<lengths_of_values> {};
