#pragma once
// What became of a drafter's drafts.

#include <cstdint>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

inline constexpr Tokens most_draft_tokens = 64;

/// One request's draft tokens at its tokens from `position` on.
struct Drafted {
  RequestId request{};
  Tokens position = 0;
  Tokens offered = 0;   ///< By the drafter.
  Tokens verified = 0;  ///< Those that the step had room for. With none, the offer stands for a later step.
  Tokens accepted = 0;

  bool operator==(const Drafted&) const = default;
};

/// A draft is the tokens that one request has verified in one step.
struct DraftTotals {
  std::int64_t decodes = 0;            ///< Steps of a decoding request, with a draft or without.
  std::vector<std::int64_t> verified;  ///< By position within a draft, as is the next.
  std::vector<std::int64_t> accepted;

  void add(const Drafted& draft) {
    for (Tokens position = 0; position < draft.verified; ++position) {
      if (position == std::ssize(verified)) {
        verified.push_back(0);
        accepted.push_back(0);
      }
      ++verified[position];
      accepted[position] += position < draft.accepted ? 1 : 0;
    }
  }

  std::int64_t drafts() const { return verified.empty() ? 0 : verified.front(); }
};

}  // namespace serve
