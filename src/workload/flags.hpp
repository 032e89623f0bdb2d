#pragma once

#include <serve/study/workloads.hpp>

#include "src/support/flags.hpp"

namespace serve::detail {

inline constexpr int most_turns = 10'000;

/// A flag for every option but the seed, under headings of their own. `options` must outlive `flags`.
void add_workload_flags(Flags& flags, WorkloadOptions& options);

/// Throws InputError, naming the flag, for a value out of its bounds or at odds with another.
void check_workload_options(const WorkloadOptions& options);

}  // namespace serve::detail
