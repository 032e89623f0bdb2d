#pragma once
// Turns a step's grants into a batch for the back end, and the back end's answer into progress.

#include <optional>
#include <span>

#include <serve/core/batch.hpp>

#include "src/engine/planner.hpp"
#include "src/engine/watchdog.hpp"

namespace serve::detail {

class Executor {
 public:
  Executor(EngineState& state, Watchdog& watchdog) : state_(&state), watchdog_(&watchdog) {}

  const BatchOutput& execute(const Plan& plan);
  /// Call it with the clock at the step's end.
  void commit(const Plan& plan);

 private:
  void describe(Sequence& sequence, Segment& segment);
  void save_state_if_due(Sequence& sequence);
  /// Takes in what one segment has computed and sampled.
  void advance(Sequence& sequence, std::span<Sample> samples, Tokens drafts);
  void end_or_thin(Sequence& sequence);
  void count_computed(Sequence& sequence, Tokens count);
  void append(Sequence& sequence, Sample&& sample);
  /// Set if the token that it generated last is its last.
  std::optional<Ending> ending_of(const Sequence& sequence) const;

  EngineState* state_;
  Watchdog* watchdog_;
  Batch batch_;
  BatchOutput output_;
};

}  // namespace serve::detail
