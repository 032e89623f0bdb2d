#pragma once
#include <array>
#include <unordered_set>

#include <serve/policy/ranked.hpp>

namespace serve {
namespace order {

/// Between the earliest deadline and the shortest prompt. One that can no longer meet its deadline is relegated: it
/// goes behind all that still can.
class HybridPriority {
 public:
  using Events = Listen<Finished>;

  void declare(Parameters& p) {
    p.add("alpha", alpha_, "seconds added to a deadline for each token still to prefill").at_least(0);
  }
  void measure(Measurements& m) { m.counter("relegations", relegations_); }

  std::pair<bool, Time> key(Step& step, const Request& request) const {
    return {relegated_.contains(request.id), deadline_.key(step, request) + Duration{alpha_ * request.uncomputed()}};
  }

  /// Only those that this step could reach are looked at, which keeps a long queue cheap.
  Requests queue(Step& step) {
    for (const Request& request : step.resident()) {
      relegate_if_late(step, request);
    }
    Tokens reach = step.token_budget();
    for (const Request& request : waiting_by_key(*this, step)) {
      if (reach <= 0 || relegated_.contains(request.id)) break;
      if (!relegate_if_late(step, request)) reach -= step.uncut_work(request).count;
    }
    return waiting_by_key(*this, step);
  }

  void on(const Finished& event) { relegated_.erase(event.request.id); }

 private:
  bool relegate_if_late(Step& step, const Request& request) {
    if (request.generated > 0 || relegated_.contains(request.id)) return false;
    if (step.now() + step.estimate_alone(step.uncut_work(request)) <= deadline_.key(step, request)) return false;
    relegated_.insert(request.id);
    step.rekey(request);
    ++relegations_;
    return true;
  }

  double alpha_ = 0.008;
  Deadline deadline_;
  std::unordered_set<RequestId> relegated_;
  std::int64_t relegations_ = 0;
};

}  // namespace order

namespace chunking {

/// A step prefills as much as it can without making any decode's next token late.
struct WithinSlack {
  static constexpr First first = First::decodes;
  double margin = 1.2;

  void declare(Parameters& p) { p.add("margin", margin, "factor on a step's predicted time").at_least(0); }

  Tokens chunk(Step& step, const Request& request) const {
    const Time due = earliest_due(step);
    for (const Tokens size : sizes) {
      const Tokens tokens = std::min(size - step.prefill_tokens(), step.tokens_left());
      if (tokens <= 0) break;
      if (size == sizes.back() || step.now() + margin * step.estimate(step.uncut_work(request, tokens)) <= due)
        return tokens;
    }
    return 0;
  }

 private:
  static constexpr std::array<Tokens, 10> sizes{2552, 2048, 1792, 1536, 1280, 1024, 768, 512, 256, 128};

  Time earliest_due(Step& step) const {
    if (std::exchange(step_, step.number()) == step.number() && !step.has_preempted()) return due_;
    due_ = never;
    for (const Request& resident : step.resident()) {
      if (resident.decoding()) due_ = std::min(due_, next_token_due(resident));
    }
    return due_;
  }

  static Time next_token_due(const Request& request) {
    const Time first_due = request.slo.ttft < forever ? request.arrival + request.slo.ttft : request.first_token;
    return std::max(first_due, request.first_token) + request.generated * request.slo.tpot;
  }

  mutable std::int64_t step_ = 0;  ///< For which `due_` holds.
  mutable Time due_;
};

}  // namespace chunking

/// Niyama: prompts by deadline and length, chunks as large as the decodes' slack allows, and the hopeless set aside.
/// Goel et al., "Niyama: Breaking the Silos of LLM Inference Serving", 2025. Times come from the device profile, not
/// from a predictor of its own. Later tokens of a request whose first was late are due from that token on, or it would
/// hold every step to the smallest chunk. Requests without an SLO come last and limit no chunk.
struct Niyama : Ranked<order::HybridPriority, admission::WholePrompt, chunking::WithinSlack> {};

}  // namespace serve
