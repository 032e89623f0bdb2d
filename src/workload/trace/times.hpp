#pragma once

#include <optional>
#include <vector>

#include <serve/study/workloads.hpp>

#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {

/// Each row's time in seconds, or nothing if it has none. Numbers are kept as they are. Dates, and all times of the
/// formats whose clock starts at no particular moment, count from the earliest.
std::vector<std::optional<double>> read_times(Sheet& sheet, TraceFormat format, const WorkloadOptions& options);

}  // namespace serve::detail::traces
