#pragma once
// How SGLang's HiCache brings cached work back, whichever of its rules copies that down.

#include <map>
#include <vector>

#include <serve/policy/cache.hpp>

namespace serve {

/// Loads from the host go layer by layer. What is on the disk is prefetched while its request queues, into at most half
/// of the host, and the request waits for that unless it would take too long. A base for a class with `offload`.
class HiCacheLoads {
 public:
  using Events = Listen<Arrived, Admitted, Finished>;

  void declare(Parameters& p) {
    p.add("timeout", timeout_, "seconds for which a request waits for the disk").at_least(0);
    p.add("timeout-per-k", timeout_per_k_, "and for each 1,024 tokens").at_least(0);
    p.add("least-from-disk", least_from_disk_, "fewer tokens are recomputed").at_least(1);
  }

  Fetch fetch(const Hit& hit, const Tiers& /*tiers*/) const {
    const bool pays = hit.tokens[Tier::host] - hit.tokens[Tier::device] >= least_from_host;
    const Tier above_disk = pays ? Tier::host : Tier::device;
    return {.from = uses_disk(hit) ? Tier::disk : above_disk, .layer_by_layer = true, .via_host = true};
  }

  void prefetch(Prefetch& prefetch) {
    for (const Request* request : arrived_) {
      if (!prefetch.has(Tier::disk)) break;
      const Hit hit = prefetch.hit(*request);
      const Bytes bytes = prefetch.bytes_of(only_on_disk(hit), Tier::host);
      if (!uses_disk(hit) || prefetched_bytes_ + bytes > prefetch.sizes(Tier::host).capacity / 2) continue;
      prefetch.to_host(*request);
      prefetched_[request->id] = bytes;
      prefetched_bytes_ += bytes;
    }
    arrived_.clear();
  }

  void on(const Arrived& event) { arrived_.push_back(&event.request); }
  void on(const Admitted& event) { forget(event.request); }
  void on(const Finished& event) {
    forget(event.request);
    std::erase(arrived_, &event.request);
  }

 private:
  static constexpr Tokens least_from_host = 10;

  static Tokens only_on_disk(const Hit& hit) { return hit.tokens[Tier::disk] - hit.tokens[Tier::host]; }

  bool uses_disk(const Hit& hit) const {
    const double patience = timeout_ + timeout_per_k_ * static_cast<double>(only_on_disk(hit)) / 1024;
    return only_on_disk(hit) >= least_from_disk_ && seconds(hit.load_time[Tier::disk]) <= patience;
  }

  void forget(const Request& request) {
    if (const auto entry = prefetched_.extract(request.id)) prefetched_bytes_ -= entry.mapped();
  }

  Tokens least_from_disk_ = 256;
  double timeout_ = 1;
  double timeout_per_k_ = 0.25;
  std::vector<const Request*> arrived_;    ///< Since the last step.
  std::map<RequestId, Bytes> prefetched_;  ///< Of those that still wait.
  Bytes prefetched_bytes_ = 0;
};

/// Copies a node to every lower tier once it has had so many hits.
template <int least_hits>
struct CopyAfterHits : HiCacheLoads {
  void offload(Offload& offload) const {
    if (offload.occasion() == Offload::Occasion::evicted || offload.node().hits < least_hits) return;
    offload.copy_to(Tier::host);
    offload.copy_to(Tier::disk);
  }
};

}  // namespace serve
