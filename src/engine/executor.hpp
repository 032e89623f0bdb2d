#pragma once
// Turns a step's grants into a batch for the back end, and the back end's answer into progress.

#include <optional>

#include "src/engine/planner.hpp"

namespace serve::detail {

/// Notices a scheduler that is busy but gets nowhere. A step counts as progress if a request passes its furthest
/// position, or ends. Recomputing counts too, however long it takes, but only once between two real advances.
class Watchdog {
 public:
  static constexpr int patience = 1000;  ///< Steps.

  /// Call it with `computed` brought up to date, and `furthest` not yet.
  void advanced(Sequence& sequence) {
    if (sequence.computed > sequence.furthest) {
      progressed();
    } else if (sequence.regained_era != era_ || sequence.computed > sequence.regained) {
      sequence.regained_era = era_;
      sequence.regained = sequence.computed;
      stalled_ = 0;
    }
  }

  void progressed() {
    ++era_;
    stalled_ = 0;
  }

  /// A sleep that an arrival cuts short is not the scheduler's doing.
  void excuse() { stalled_ -= stalled_ > 0 ? 1 : 0; }

  /// Counts a step, or a sleep, and says whether patience has run out.
  bool tick() { return ++stalled_ > patience; }

 private:
  std::int64_t era_ = 0;
  int stalled_ = 0;
};

class Executor {
 public:
  Executor(const EngineConfig& config, const Moment& moment, const Listeners& listeners, Layout& pool, Backend* backend,
           Lifecycle& lifecycle, Speculation& speculation, Compactor& compactor, Offloader& offloader,
           Watchdog& watchdog)
      : config_(config),
        is_async_(config.info.runtime.async_scheduling),
        runs_ahead_(is_async_ && config.has_tensors()),
        moment_(moment),
        listeners_(listeners),
        pool_(pool),
        backend_(backend),
        lifecycle_(lifecycle),
        speculation_(speculation),
        compactor_(compactor),
        offloader_(offloader),
        watchdog_(watchdog) {}

  /// `report` has the step's start, and gets what the batch holds.
  const BatchOutput& launch(const Plan& plan, StepReport& report);
  /// `report` has the step's duration, and gets its tokens.
  void complete(const Plan& plan, StepReport& report);
  /// An asynchronous scheduler gets a step's tokens only once it has planned the next. It then frees those that have
  /// ended, and can cache the pages that the tokens have filled.
  void hear_of_previous_step();
  bool has_unheard_endings() const { return has_unheard_endings_; }

  /// On a real device, asynchronous scheduling is no pretence: launch() returns when the step before has ended, and
  /// complete() moves requests on by tokens that are still being drawn.
  bool runs_ahead() const { return runs_ahead_; }
  /// Gives requests the tokens that they await. It comes before hear_of_previous_step().
  void deliver_awaited_tokens(StepReport& report);

 private:
  void save_passed_windows(Sequence& sequence, StepReport& report);
  void save_state_if_due(Sequence& sequence, StepReport& report);
  void describe(Sequence& sequence, Segment& segment, StepReport& report);
  void describe_tokens(const Sequence& sequence, Segment& segment) const;
  /// Takes in what one segment has computed and sampled.
  void advance(Sequence& sequence, std::span<Sample> samples, Tokens drafts, StepReport& report);
  void await_token(Sequence& sequence, const StepReport& report);
  void count_computed(Sequence& sequence, Tokens count);
  void end_or_compact(Sequence& sequence);
  /// Set if the token that it generated last is its last.
  std::optional<Ending> ending_of(const Sequence& sequence) const;

  const EngineConfig& config_;
  bool is_async_;
  bool runs_ahead_;
  const Moment& moment_;
  const Listeners& listeners_;
  Layout& pool_;
  Backend* backend_;
  Lifecycle& lifecycle_;
  Speculation& speculation_;
  Compactor& compactor_;
  Offloader& offloader_;
  Watchdog& watchdog_;
  Batch batch_;
  BatchOutput output_;
  std::vector<Sequence*> unheard_;  ///< Those of the last batch that ended or filled a page.
  bool has_unheard_endings_ = false;
  std::vector<Sequence*> awaiting_;  ///< By sample of the step that the device is running.
};

}  // namespace serve::detail
