#pragma once

#include "src/engine/config.hpp"
#include "src/engine/sequence.hpp"

namespace serve::detail {

/// The engine's side of speculative decoding: it gets draft tokens, and keeps the record of what became of them.
class Speculation {
 public:
  Speculation(const EngineConfig& config, const Moment& moment, const std::vector<Wiring::Drafter>& drafters)
      : config_(config), moment_(moment), drafter_(drafters.empty() ? nullptr : &drafters.front()) {}

  /// How many draft tokens a decoding request has. The drafter is asked if it has not been at this position.
  Tokens drafts_on_offer(Sequence& sequence);
  /// Call it before the sequence takes in its new tokens.
  void record_verdict(const Sequence& sequence, Tokens verified, Tokens accepted);

  /// What has happened since the last call. `report` must have no drafts.
  void hand_record_to(StepReport& report) {
    std::swap(report.drafts, record_);
    report.drafter_time = std::exchange(drafter_time_, {});
  }

 private:
  void ask_drafter(Sequence& sequence, Tokens most);

  const EngineConfig& config_;
  const Moment& moment_;
  const Wiring::Drafter* drafter_;
  std::vector<Drafted> record_;
  Duration drafter_time_{};
};

}  // namespace serve::detail
