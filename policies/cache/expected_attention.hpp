#pragma once
// Devoto, Jeblick and Jégou, Expected Attention: KV Cache Compression by Estimating Attention from Future Queries
// Distribution, 2025. If queries are Gaussian with mean m and covariance C, a key k gets exp(m.k + k.C.k / 2) on
// average. While decoding, the moments cover the whole sequence, where kvpress has only the tokens since the last
// compaction.

#include <algorithm>
#include <cmath>
#include <functional>

#include <serve/policy/by_score.hpp>

namespace serve {
namespace detail {

struct GaussianQueries {
  int future = 512;
  int sinks = 4;

  void declare(Parameters& p) {
    p.add("future", future, "positions to come over which the rotation is averaged").between(1, 1 << 16);
    p.add("sinks", sinks, "first tokens that always stay, and whose queries are left out").at_least(0);
  }

  Signals signals() const { return {.query_moments = true, .moments_from = sinks}; }

  Scores score(const Head& head) const {
    const auto first = static_cast<int>(std::ranges::lower_bound(head.positions(), sinks) - head.positions().begin());
    Scores scores(first, always_kept);
    if (first == head.size()) return scores;
    scores.resize(head.size());
    const std::vector<Turn> turns = mean_rotation(head);
    for (int member = 0; member < head.group(); ++member) {
      Scores weights = expected_logits(head, head.query_moments(member), turns);
      softmax(std::span(weights).subspan(first));
      std::transform(weights.begin() + first, weights.end(), &scores[first], &scores[first], std::plus{});
    }
    const std::vector<float> value_norms = head.value_norms();
    for (int token = first; token < head.size(); ++token) {
      scores[token] *= value_norms[token];
    }
    return scores;
  }

 private:
  struct Turn {
    float cosine = 0;
    float sine = 0;

    void apply(float& low, float& high) const {
      std::tie(low, high) = std::pair(low * cosine - high * sine, high * cosine + low * sine);
    }
  };

  /// For each rotary pair, over the positions to come.
  std::vector<Turn> mean_rotation(const Head& head) const {
    std::vector<Turn> turns;
    for (const float frequency : head.rotary_frequencies()) {
      Turn& turn = turns.emplace_back();
      for (Tokens ahead = 0; ahead < future; ++ahead) {
        const float angle = static_cast<float>(head.request().computed + ahead) * frequency;
        turn.cosine += std::cos(angle) / static_cast<float>(future);
        turn.sine += std::sin(angle) / static_cast<float>(future);
      }
    }
    return turns;
  }

  static Scores expected_logits(const Head& head, const QueryMoments& moments, std::span<const Turn> turns) {
    const int size = head.width();
    const auto pairs = static_cast<int>(turns.size());
    std::vector<float> mean(moments.mean.begin(), moments.mean.end());
    const FloatMatrix spread = moments.covariance.clone();
    for (int pair = 0; pair < pairs; ++pair) {
      turns[pair].apply(mean[pair], mean[pair + pairs]);
      for (int i = 0; i < size; ++i) {
        turns[pair].apply(spread[i][pair], spread[i][pair + pairs]);
      }
      for (int i = 0; i < size; ++i) {
        turns[pair].apply(spread[pair][i], spread[pair + pairs][i]);
      }
    }
    for (int row = 0; row < size; ++row) {
      mean[row] /= std::sqrt(static_cast<float>(size));
      for (int i = 0; i < size; ++i) {
        spread[row][i] /= static_cast<float>(2 * size);
      }
    }
    return head.project_keys(mean, spread);
  }
};

}  // namespace detail

/// KV eviction: the attention that queries like those so far would give, times the value's length.
struct ExpectedAttention : KeepBest<detail::GaussianQueries> {
  static constexpr bool thread_safe = true;
};

}  // namespace serve
