#pragma once
#include <ranges>
#include <utility>
#include <vector>

#include <serve/policy/cache.hpp>

namespace serve {

/// Tiers: saves each session when its turn ends, and lets the queue say what to prefetch and what to keep.
/// Gao et al., "Cost-Efficient Large Language Model Serving for Multi-turn Conversations with CachedAttention", ATC
/// 2024. The windows go by the queued prompts' own sizes, not by the mean. Where the paper keeps a buffer free by
/// writing to the disk ahead of need, a session goes to both tiers at once. It relies on their default order of
/// eviction.
class CachedAttention {
 public:
  using Events = Listen<Arrived, Admitted, Finished>;

  void declare(Parameters& p) {
    p.add("share", share_, "of the host, for the sessions at the head of the queue").between(0, 1);
    p.add("look-ahead", looks_ahead_, "whether it goes by the queue at all");
  }

  void offload(Offload& offload) const {
    using Occasion = Offload::Occasion;
    if (offload.occasion() != Occasion::finished && offload.occasion() != Occasion::preempted) return;
    offload.copy_to(Tier::host);
    offload.copy_to(Tier::disk);
  }

  Fetch fetch(const Hit& /*hit*/, const Tiers& /*tiers*/) const { return {.layer_by_layer = true, .via_host = true}; }

  void prefetch(Prefetch& prefetch) {
    if (!std::exchange(has_news_, false) || !looks_ahead_) return;
    const Bytes host = prefetch.sizes(Tier::host).capacity;
    // Touched from the back, the latest in the window are the first of them to be evicted.
    const std::vector<const Request*> kept = window(prefetch, host + prefetch.sizes(Tier::disk).capacity);
    for (const Request* request : std::views::reverse(kept)) {
      prefetch.touch(*request);
    }
    for (const Request* request : window(prefetch, static_cast<Bytes>(share_ * static_cast<double>(host)))) {
      prefetch.to_host(*request);
    }
  }

  void on(const Arrived& /*event*/) { has_news_ = true; }
  void on(const Admitted& /*event*/) { has_news_ = true; }
  void on(const Finished& /*event*/) { has_news_ = true; }

 private:
  /// As many from the head of the queue as fit in `room`.
  static std::vector<const Request*> window(const Prefetch& prefetch, Bytes room) {
    std::vector<const Request*> requests;
    for (const Request& request : prefetch.waiting()) {
      room -= prefetch.bytes_of(request.known(), Tier::host) + prefetch.sizes(Tier::host).saved_state;
      if (room < 0) break;
      requests.push_back(&request);
    }
    return requests;
  }

  double share_ = 0.5;
  bool looks_ahead_ = true;
  bool has_news_ = false;
};

}  // namespace serve
