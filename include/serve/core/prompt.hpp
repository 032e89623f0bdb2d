#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include <serve/core/random.hpp>
#include <serve/core/types.hpp>

namespace serve {

/// A sequence of tokens: real ids, and after them any number of made-up stretches. A stretch is kept as its seed and
/// its length, so a trace of a million long prompts costs a few bytes for each.
class Prompt {
 public:
  /// Tokens `first` to `end` of the stream `seed`.
  struct Stretch {
    std::uint64_t seed;
    Tokens first;
    Tokens end;
  };

  Prompt() = default;
  Prompt(std::vector<TokenId> ids) : ids_(std::move(ids)), size_(std::ssize(ids_)) {}
  Prompt(std::initializer_list<TokenId> ids) : Prompt(std::vector<TokenId>(ids)) {}

  static Prompt made_up(std::uint64_t seed, Tokens length) {
    Prompt prompt;
    prompt.append_made_up(seed, length);
    return prompt;
  }

  /// Stretches with the same seed begin with the same tokens, which is how a workload shares a prefix. With
  /// `first`, it is the part of such a stretch from that token on.
  Prompt& append_made_up(std::uint64_t seed, Tokens length, Tokens first = 0) {
    if (length <= 0) return *this;
    const bool goes_on = !stretches_.empty() && stretches_.back().seed == seed && stretches_.back().end == first;
    if (!goes_on) stretches_.push_back({seed, first, first});
    stretches_.back().end += length;
    size_ += length;
    return *this;
  }

  Tokens size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::span<const TokenId> real_ids() const { return ids_; }
  std::span<const Stretch> stretches() const { return stretches_; }

  /// All the ids; the made-up ones are below `vocabulary`.
  std::vector<TokenId> spell(int vocabulary) const {
    std::vector<TokenId> ids(size_);
    auto next = std::copy(ids_.begin(), ids_.end(), ids.begin());
    for (const auto [seed, first, end] : stretches_) {
      for (Tokens i = first; i < end; ++i) {
        *next++ = static_cast<TokenId>(random_below(seed, i, vocabulary));
      }
    }
    return ids;
  }

 private:
  std::vector<TokenId> ids_;
  std::vector<Stretch> stretches_;
  Tokens size_ = 0;
};

}  // namespace serve
