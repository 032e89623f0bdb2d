#pragma once
#include <algorithm>

#include <serve/policy/cache.hpp>

namespace serve {

/// Saves the recurrent state where the next turn of a Qwen3.5 chat will part from this prompt.
/// The template ends a prompt with `<think>` and up to three more tokens, and leaves them out once the turn is history.
/// If a page ends among them, the next turn cannot use a state at the prompt's end. Without the marker this is
/// `prompt-end`.
struct ChatTurn {
  TokenId marker = 248068;
  Tokens within = 4;

  void declare(Parameters& p) {
    p.add("marker", marker, "the first token that the next turn drops; Qwen3.5's <think>").at_least(0);
    p.add("within", within, "how many of the prompt's last tokens are searched for it").at_least(1);
  }

  void place(Placement& placement) const {
    const Tokens length = placement.request().prompt_length;
    const Tokens searched = std::min(within, length);
    const auto ending = placement.tokens(length - searched).first(searched);
    const auto found = std::ranges::find(ending, marker);
    placement.save_at(length - std::max<Tokens>(ending.end() - found, 1));
  }
};

}  // namespace serve
