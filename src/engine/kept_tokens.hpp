#pragma once
// Which tokens each lane of a sequence has, and which of the sequence's frames they are in.

#include <cstdint>
#include <span>
#include <vector>

#include <serve/core/batch.hpp>

#include "src/memory/retention_plan.hpp"

namespace serve::detail {

/// For each lane, the numbers of the tokens that stay, rising.
using Survivors = std::vector<std::vector<int>>;

/// The elements at `numbers`.
template <class T>
std::vector<T> picked(const std::vector<T>& values, const std::vector<int>& numbers) {
  std::vector<T> result;
  result.reserve(numbers.size());
  for (const int number : numbers) {
    result.push_back(values[number]);
  }
  return result;
}

class KeptTokens {
 public:
  /// Of a sequence that has not been thinned.
  explicit KeptTokens(const RetentionPlan& plan);

  /// For a sequence of `total` tokens. Frames are dealt from the front of `pages` as lanes come to need them, so those
  /// must stay the same from call to call. The table lasts until the next one.
  PageTable table(std::span<const PageId> pages, Tokens total);

  /// Brings positions() up to a sequence of `total` tokens.
  void list_up_to(Tokens total);
  std::span<const std::int32_t> positions(int lane) const { return positions_[lane]; }

  /// What is left of the listed tokens, in no frames yet.
  KeptTokens thinned(const Survivors& survivors) const;

 private:
  const RetentionPlan* plan_;
  Tokens listed_ = 0;
  std::vector<std::vector<std::int32_t>> positions_;  ///< By lane, as are the next two.
  std::vector<std::vector<Frame>> frames_;
  std::vector<LaneTable> tables_;
  std::vector<std::int64_t> dealt_;  ///< Frames, by the plan's group.
  bool even_ = true;                 ///< All lanes have the same number, so whole pages serve.
};

}  // namespace serve::detail
