#pragma once
#include <serve/policy/cache.hpp>

/// Offloads only long prompts, which are dear to compute again, and loads only what is quicker to copy than to compute.
struct LongPrefixes {
  serve::Tokens least = 1024;

  void declare(serve::Parameters& p) { p.add("least", least, "tokens of the shortest prompt that is offloaded"); }

  void offload(serve::Offload& offload) const {
    if (offload.occasion() != serve::Offload::Occasion::finished) return;
    if (offload.request()->prompt_length >= least) offload.copy_down();
  }

  serve::Fetch fetch(const serve::Hit& hit, const serve::Tiers& tiers) const {
    const auto computing = tiers.compute_time(hit.tokens[serve::Tier::device], hit.tokens[serve::Tier::disk]);
    return {.from = hit.load_time[serve::Tier::disk] < computing ? serve::Tier::disk : serve::Tier::device};
  }
};
