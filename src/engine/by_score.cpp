#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include <serve/policy/by_score.hpp>

namespace serve {
namespace {

struct Candidate {
  float score;
  std::int32_t position;
  int head;
  int token;

  /// No two are equal, so the choice does not depend on the sorting algorithm.
  bool outranks(const Candidate& other) const {
    return std::tie(score, position, head) > std::tie(other.score, other.position, other.head);
  }
};

/// Moves the best `count` candidates, or as many as there are, to the tokens that their heads keep.
void take_best(std::vector<Candidate>& candidates, Tokens count, std::vector<std::vector<int>>& kept) {
  const auto end = candidates.begin() + std::clamp<Tokens>(count, 0, std::ssize(candidates));
  std::ranges::nth_element(candidates, end, &Candidate::outranks);
  for (const Candidate& best : std::span(candidates.begin(), end)) {
    kept[best.head].push_back(best.token);
  }
  candidates.erase(candidates.begin(), end);
}

void check_scores(const Selection& layer, const std::vector<Scores>& scores) {
  if (scores.size() != layer.heads().size()) layer.fail("did not score every head");
  for (const Head& head : layer.heads()) {
    const Scores& given = scores[head.number()];
    if (std::ssize(given) != head.size()) {
      layer.fail(fmt::format("gave {} scores for {} tokens", given.size(), head.size()));
    }
    if (std::ranges::any_of(given, [](float score) { return std::isnan(score); })) {
      layer.fail(fmt::format("gave a score that is NaN in attention layer {}", head.layer()));
    }
  }
}

}  // namespace

void keep_best(Selection& layer, const std::vector<Scores>& scores, Tokens own) {
  check_scores(layer, scores);
  std::vector<std::vector<int>> kept(scores.size());
  std::vector<Candidate> others;
  Tokens left = layer.budget() * std::ssize(scores);
  for (const Head& head : layer.heads()) {
    const std::span<const std::int32_t> positions = head.positions();
    const int number = head.number();
    std::vector<Candidate> candidates(positions.size());
    for (int token = 0; token < std::ssize(positions); ++token) {
      candidates[token] = {scores[number][token], positions[token], number, token};
    }
    take_best(candidates, std::min(own, layer.budget()), kept);
    left -= std::ssize(kept[number]);
    others.insert(others.end(), candidates.begin(), candidates.end());
  }
  take_best(others, left, kept);
  for (const Head& head : layer.heads()) {
    layer.keep(head, std::move(kept[head.number()]));
  }
}

void average_over_heads(const Selection& layer, std::vector<Scores>& scores) {
  check_scores(layer, scores);
  const Tokens length = layer.heads().front().request().computed;
  std::vector<float> sums(length);
  std::vector<float> counts(length);
  for (const Head& head : layer.heads()) {
    for (auto score = scores[head.number()].begin(); const std::int32_t position : head.positions()) {
      sums[position] += *score++;
      ++counts[position];
    }
  }
  for (const Head& head : layer.heads()) {
    std::ranges::transform(head.positions(), scores[head.number()].begin(),
                           [&](std::int32_t position) { return sums[position] / counts[position]; });
  }
}

void softmax(std::span<float> scores) {
  if (scores.empty()) return;
  const float largest = std::ranges::max(scores);
  std::ranges::transform(scores, scores.begin(), [&](float score) { return std::exp(score - largest); });
  const auto inverse = static_cast<float>(1 / std::accumulate(scores.begin(), scores.end(), 0.0));
  std::ranges::transform(scores, scores.begin(), [&](float weight) { return weight * inverse; });
}

}  // namespace serve
