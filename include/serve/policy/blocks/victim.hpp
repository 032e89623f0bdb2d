#pragma once
// Victim rules: who is preempted when a running request cannot grow.

#include <concepts>
#include <tuple>

#include <serve/policy/blocks/resident_sum.hpp>
#include <serve/policy/scheduler.hpp>

namespace serve {

/// Names a running request, which may be the one that is asking. It is asked again until there is room.
template <class V>
concept VictimRule = requires(V rule, Step& step) {
  { rule.choose(step) } -> std::same_as<const Request&>;
};

namespace victim {

/// The one admitted last.
struct Newest {
  const Request& choose(Step& step) const { return step.newest_resident(); }
};

/// The least urgent priority, and the latest arrival among equals.
struct LeastUrgent {
  const Request& choose(Step& step) const { return last(step, &Request::priority); }

  mutable LastResident last;
};

/// The one that has generated least, and the longest prompt among equals.
struct FewestGenerated {
  const Request& choose(Step& step) const {
    const auto worth = [](const Request& request) { return std::tuple{-request.generated, request.prompt_length}; };
    return last(step, worth);
  }

  mutable LastResident last;
};

}  // namespace victim
}  // namespace serve
