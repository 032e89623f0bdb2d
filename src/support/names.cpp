// The words under which enumerators appear in results and logs.

#include <array>

#include <serve/core/kernel_profile.hpp>
#include <serve/core/request.hpp>
#include <serve/core/step_cost.hpp>

namespace serve {

const char* name_of(Obstacle obstacle) {
  constexpr std::array names{"none", "token_budget", "sequence_cap", "memory", "scheduler", "step_running"};
  return names.at(number(obstacle));
}

const char* name_of(Ending ending) {
  constexpr std::array names{"length", "stop", "cancelled", "refused"};
  return names.at(number(ending));
}

const char* name_of(Cause cause) {
  constexpr std::array names{"weights", "arithmetic", "kv", "attention", "state", "host", "quirks"};
  static_assert(names.size() == cause_count);
  return names.at(number(cause));
}

const char* name_of(KernelFamily family) {
  static constexpr std::array names{"projections", "mlp", "head", "attention", "delta_net", "rows", "sampling"};
  return names.at(number(family));
}

}  // namespace serve
