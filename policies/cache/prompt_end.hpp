#pragma once
#include <serve/policy/cache.hpp>

namespace serve {

/// Saves the recurrent state at a prompt's last whole page, for the same prompt again or a longer one.
struct PromptEnd {
  void place(Placement& placement) const {
    placement.save_at(placement.request().prompt_length - 1);  // A hit has to leave one token to compute.
  }
};

}  // namespace serve
