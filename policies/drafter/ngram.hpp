#pragma once
#include <serve/policy/drafter.hpp>

namespace serve {

/// Prompt lookup: finds the text's last few tokens earlier in it, and drafts what followed them.
/// Saxena, "Prompt Lookup Decoding", 2023, as vLLM and transformers have it: the longest match, and of those the first.
struct Ngram {
  Tokens shortest = 2;
  Tokens longest = 4;

  void declare(Parameters& p) {
    p.add("shortest", shortest, "fewest tokens of a match").between(1, 64);
    p.add("longest", longest, "most tokens that a match counts for").between(1, 64);
  }

  void draft(Draft& draft) const {
    const std::span<const TokenId> text = draft.text();
    const Tokens size = std::ssize(text);
    Tokens best = shortest - 1;
    Tokens follows = size;
    for (Tokens end = 1; end < size && best < std::max(shortest, longest); ++end) {
      const Tokens most = std::min(end, std::max(shortest, longest));
      Tokens length = 0;
      while (length < most && text[end - 1 - length] == text[size - 1 - length]) {
        ++length;
      }
      if (length <= best) continue;
      best = length;
      follows = end;
    }
    draft.add(text.subspan(follows));
  }
};

}  // namespace serve
