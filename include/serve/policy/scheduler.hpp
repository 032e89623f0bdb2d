#pragma once
// The contract of a scheduler, and all that one has to include. docs/schedulers.md has a complete example.

#include <serve/core/parameters.hpp>
#include <serve/policy/events.hpp>
#include <serve/policy/setup.hpp>
#include <serve/policy/step.hpp>

namespace serve {

/// Builds each step's batch. It is asked only when a request is waiting or running.
template <class S>
concept Scheduler = requires(S scheduler, Step& step) { scheduler.schedule(step); };

}  // namespace serve
