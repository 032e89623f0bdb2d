#pragma once
#include <serve/policy/drafter.hpp>

/// Drafts after each token whatever followed it the last time.
struct LastFollower {
  void draft(serve::Draft& draft) const {
    const auto text = draft.text();
    for (serve::TokenId token = text.back(); draft.room() > 0;) {
      const auto earlier = std::find(text.rbegin() + 1, text.rend(), token);
      if (earlier == text.rend()) return;
      token = *(earlier - 1);
      draft.add(token);
    }
  }
};
