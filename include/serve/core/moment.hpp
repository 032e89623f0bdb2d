#pragma once

#include <cstdint>
#include <string>

#include <serve/core/types.hpp>

namespace serve::detail {

/// The engine's time and step, for the parts that stamp things with them.
struct Moment {
  Time now;
  std::int64_t step = 0;
  Duration cache_time{};   ///< Spent in the cache policy during this step.
  std::int64_t plans = 0;  ///< Those that have been carried out, the empty ones too.
};

/// Makes a call to a policy, and adds the wall-clock time that it takes to `total`.
template <class Call>
auto timed(Duration& total, const Call& call) {
  struct Stopwatch {
    Duration& total;
    std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
    ~Stopwatch() { total += std::chrono::steady_clock::now() - began; }
  };
  const Stopwatch stopwatch{total};
  return call();
}

/// Throws the PolicyError that names the policy, the step and the rule.
[[noreturn]] void break_rule(const std::string& policy, const Moment& moment, const std::string& rule);

}  // namespace serve::detail
