#pragma once
#include <serve/policy/drafter.hpp>

namespace serve {

/// Multi-token prediction: the checkpoint's own head, one more attention layer, runs once for each draft token.
/// DeepSeek-AI, "DeepSeek-V3 Technical Report", 2024, in the form that Qwen3.5 is published with.
struct Mtp {
  static constexpr bool uses_mtp = true;

  void draft(Draft& draft) const { draft.ask_mtp(); }
};

}  // namespace serve
