#pragma once
// The load that a run was offered, as against what it served.

#include <cstdint>
#include <optional>

#include <serve/engine/result.hpp>
#include <serve/study/workloads.hpp>

namespace serve::detail {

struct OfferedLoad {
  /// What `--request-rate` counts: a conversation or an agent job is one, however many requests it has.
  std::int64_t jobs = 0;
  /// Requests a second, later turns included. None for a flood, which has no rate.
  std::optional<double> arrival_rate;
  /// The queue kept growing while requests arrived, by more than chance explains. Latencies then depend on the
  /// length of the run.
  bool overloaded = false;
};

OfferedLoad offered_load(const WorkloadOptions& options, const Workload& workload, const Result& result);

}  // namespace serve::detail
