#pragma once
#include <serve/policy/cache.hpp>

namespace serve {

/// Saves the recurrent state after every page of a prompt, so that a hybrid can resume wherever plain attention could.
/// A state is far larger than a page of 16 tokens, and each one ends a step's grant: use it with a large --block-size.
struct EveryBlock {
  void place(Placement& placement) const {
    const Tokens block = placement.block_size();
    for (Tokens position = placement.match().tokens + block; position <= placement.request().prompt_length;
         position += block) {
      placement.save_at(position);
    }
  }
};

}  // namespace serve
