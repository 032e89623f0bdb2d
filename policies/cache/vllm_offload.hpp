#pragma once
#include <serve/policy/cache.hpp>

namespace serve {

/// Tiers: stores prompts' pages as they are computed, and loads a hit whole while other requests run.
/// It is the offloading connector of vLLM 0.36. There a request that loads takes no batch slot and cannot be preempted.
/// Its `store_threshold` is left out; `selective` has that idea.
struct VllmOffload {
  enum class Trigger { compute, preemption };

  bool prompt_only = true;
  Trigger trigger = Trigger::compute;

  void declare(Parameters& p) {
    p.add("prompt-only", prompt_only, "whether generated tokens are left out");
    p.add("trigger", trigger, {"compute", "preemption"},
          "store as pages are computed, or only a victim's, all of them");
  }

  void offload(Offload& offload) const {
    using Occasion = Offload::Occasion;
    const Occasion occasion = offload.occasion();
    const bool by_compute = occasion == Occasion::computed || (!prompt_only && occasion != Occasion::evicted);
    if (trigger == Trigger::compute ? !by_compute : occasion != Occasion::preempted) return;
    const Tokens end = trigger == Trigger::compute && prompt_only ? offload.request()->prompt_length : all_tokens;
    offload.copy_to(Tier::host, end);
    offload.copy_to(Tier::disk, end);
  }

  Fetch fetch(const Hit& /*hit*/, const Tiers& /*tiers*/) const { return {.via_host = true}; }
};

}  // namespace serve
