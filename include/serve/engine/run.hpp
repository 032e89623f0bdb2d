#pragma once

#include <memory>

#include <serve/core/workload.hpp>
#include <serve/engine/core.hpp>
#include <serve/engine/result.hpp>

namespace serve::detail {

/// Plays a workload's client against an engine, as events on the engine's queue, and keeps the record.
class Run {
 public:
  /// Throws InputError, naming the request, if any is malformed; nothing has run by then. All three must outlive it.
  Run(Core& core, const Workload& workload, const StepObserver& observer);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// Runs the queue's events, other engines' too, until every request of this workload has ended.
  Result finish();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace serve::detail
