#pragma once

#include <chrono>

#include <serve/core/types.hpp>

namespace serve::detail {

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

}  // namespace serve::detail
