#pragma once
// KV eviction from a scorer: it says what each token is worth, and the best ones stay.

#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include <serve/policy/cache.hpp>

namespace serve {

/// One for each token of a head. Higher stays, and the later token among equals.
using Scores = std::vector<float>;

/// The score of a token that stays before all others.
inline constexpr float always_kept = std::numeric_limits<float>::infinity();

/// It may also have `Signals signals() const`, parameters, and `static constexpr bool per_layer = true` to have a
/// token's scores averaged over the layer's heads.
template <class S>
concept TokenScorer = requires(S scorer, const Head& head) {
  { scorer.score(head) } -> std::same_as<Scores>;
};

/// Each head keeps its best `own` tokens, and what is left of the layer's budget goes to the best of all the others.
/// Throws PolicyError unless each head has a score for each token, and none is NaN.
void keep_best(Selection& layer, const std::vector<Scores>& scores, Tokens own);

/// Replaces each score by the mean of those that the heads give to the same position.
void average_over_heads(const Selection& layer, std::vector<Scores>& scores);

/// Turns scores into weights that add up to 1.
void softmax(std::span<float> scores);

/// The length of a row of keys or values.
inline float row_norm(const FloatMatrix& matrix, int row) {
  float squares = 0;
  for (int i = 0; i < matrix.width(); ++i) {
    squares += matrix[row][i] * matrix[row][i];
  }
  return std::sqrt(squares);
}

/// Every head keeps the tokens that `Scorer` ranks highest.
template <class Scorer>
struct KeepBest {
  static_assert(TokenScorer<Scorer>,
                "A scorer needs a public `serve::Scores score(const serve::Head&)`. See docs/kv-eviction.md.");

  Scorer scorer;
  Budget limit;

  auto parts() { return std::tie(scorer); }

  void declare(Parameters& p) {
    p.add("budget", limit.tokens, "tokens that a KV head keeps").between(1, 1e15);
    p.add("interval", limit.interval, "generated tokens from one compaction to the next").at_least(1);
  }

  Budget budget(int /*attention_layers*/) const { return limit; }
  Signals signals() const { return detail::signals_of(scorer); }
  void select(Selection& layer) { keep_best(layer, scores(layer), layer.budget()); }
  std::vector<Scores> scores(const Selection& layer) { return scores_by(scorer, layer); }

  // For a policy that is `thread_safe`.
  void select(Selection& layer) const
    requires TokenScorer<const Scorer>
  {
    keep_best(layer, scores(layer), layer.budget());
  }
  std::vector<Scores> scores(const Selection& layer) const
    requires TokenScorer<const Scorer>
  {
    return scores_by(scorer, layer);
  }

 private:
  static std::vector<Scores> scores_by(auto& scorer, const Selection& layer) {
    std::vector<Scores> by_head;
    for (const Head& head : layer.heads()) {
      if constexpr (TokenScorer<Scorer>) by_head.push_back(scorer.score(head));
    }
    if constexpr (requires { requires Scorer::per_layer; }) average_over_heads(layer, by_head);
    return by_head;
  }
};

namespace detail {

template <auto function, Signals wanted>
struct FunctionScorer {
  Signals signals() const { return wanted; }
  Scores score(const Head& head) const { return function(head); }
};

}  // namespace detail

/// Makes a KV eviction policy of one function, `Scores score(const Head&)`.
template <auto score, Signals signals = Signals{}>
using ByScore = KeepBest<detail::FunctionScorer<score, signals>>;

}  // namespace serve
