#include <algorithm>
#include <bit>
#include <numeric>

#include <fmt/format.h>

#include <serve/policy/by_score.hpp>

namespace serve {
namespace {

/// Orders a layer's tokens by score, then by position, then by head. No two are equal, so the choice does not depend
/// on how the best are found.
std::uint64_t token_rank(float score, std::int32_t position, int head, int heads) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);  // The addition turns -0 into 0.
  const std::uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
  return std::uint64_t{ordered} << 32 | static_cast<std::uint32_t>(std::int64_t{position} * heads + head);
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
  const auto heads = static_cast<int>(scores.size());
  std::vector<std::vector<std::uint64_t>> ranks(heads);
  for (const Head& head : layer.heads()) {
    for (auto score = scores[head.number()].begin(); const std::int32_t position : head.positions()) {
      ranks[head.number()].push_back(token_rank(*score++, position, head.number(), heads));
    }
  }
  const std::vector<std::uint64_t> own_cutoffs = layer.cutoffs(ranks, std::min(own, layer.budget()));

  std::vector<std::uint64_t> others;
  Tokens left = layer.budget() * heads;
  for (int head = 0; head < heads; ++head) {
    std::ranges::copy_if(ranks[head], std::back_inserter(others), [&](auto rank) { return rank < own_cutoffs[head]; });
    left -= std::ssize(ranks[head]);
  }
  const std::uint64_t shared_cutoff = layer.cutoffs({&others, 1}, left + std::ssize(others)).front();

  for (const Head& head : layer.heads()) {
    const std::uint64_t cutoff = std::min(own_cutoffs[head.number()], shared_cutoff);
    std::vector<int> kept;
    for (int token = 0; const std::uint64_t rank : ranks[head.number()]) {
      if (rank >= cutoff) kept.push_back(token);
      ++token;
    }
    layer.keep(head, std::move(kept));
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
