#pragma once
#include <algorithm>
#include <tuple>

#include <serve/policy/blocks/ledgers.hpp>

namespace serve {

/// Our own, for hybrids: the least delay that a request adds, counted from where each replica could resume it.
/// A replica that has all of a prompt's pages and no state among them has to compute it all, so the longest match says
/// little. The delay is the request's wait behind other prefills, its own prefill, which everybody there sits through,
/// and its decoding beside them. A state below the device costs its way up too. bench/studies/resume-aware/README.md
/// compares it with the others.
class ResumeAware {
 public:
  using Events = Listen<Routed>;

  auto parts() { return std::tie(queued_seconds_); }

  void declare(Parameters& p) {
    p.add("weight", weight_, "of its own prefill, which also takes room from what is cached").at_least(0);
    p.add("steps", steps_, "tokens that a request is expected to generate").at_least(0);
    p.add("states", knows_states_, "false goes by the longest match, to show what the states are worth");
  }

  ReplicaId route(const Request& request, const Replicas& replicas) {
    const auto prefill = [&](const Replica& r) {
      if (r.role == ReplicaRole::decode) return 0.0;
      const Tokens resumed = knows_states_ ? r.reusable(request) : r.matched(request);
      const Tokens loaded = resumed - std::min(resumed, r.matched(request, Tier::device));
      return seconds(r.prefill_time(request.prompt_length, resumed) +
                     (loaded > 0 ? r.transfer_time(loaded) : Duration{}));
    };
    const ReplicaId chosen = replicas.least([&](const Replica& r) {
      const Duration step = r.role == ReplicaRole::prefill
                                ? Duration{}
                                : r.decode_time(r.outstanding + 1, r.outstanding_tokens + request.prompt_length);
      return queued_seconds_.of(r.id) + weight_ * prefill(r) * static_cast<double>(r.outstanding + 1) +
             steps_ * seconds(step);
    });
    predicted_seconds_ = prefill(*replicas.find(chosen));
    return chosen;
  }

  void on(const Routed& event) {
    if (event.prefills) queued_seconds_.add(event.request, event.replica, predicted_seconds_);
  }

 private:
  double weight_ = 4;
  double steps_ = 512;
  bool knows_states_ = true;
  double predicted_seconds_ = 0;
  PendingPrefills queued_seconds_;
};

}  // namespace serve
