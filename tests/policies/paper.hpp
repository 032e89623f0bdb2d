#pragma once
// Schedules small enough to work out on paper, on the device `unit`, whose step n runs from second n.

#include <string>
#include <vector>

#include <serve/study/catalogue.hpp>

#include "tests/support/support.hpp"

namespace serve::test {

struct Job {
  Tokens prompt = 1;
  Tokens output = 1;
  double at = 0;
  Labels labels;
  Tokens shared = 0;  ///< How many of the prompt's first tokens it has in common with its family.
  int family = 0;
  std::string tool;
};

/// A scheduler on a plain-attention model, whose pool is counted in pages alone.
struct Desk {
  std::string scheduler;
  std::string cache = "none";
  std::int64_t seats = 256;
  Tokens budget = 2048;
  std::int64_t pages = 100'000;
  Tokens block_size = 1;
  std::map<std::string, std::string> settings;
  std::optional<Bytes> host_memory;

  Result run(const std::vector<Job>& jobs, const StepObserver& observer = {}) const;
  /// The steps, as in "a6 b2|a1 -b": in the second, request a gets one token and b is preempted.
  std::string schedule(const std::vector<Job>& jobs) const;
};

/// The shipped policies and the manual's examples.
const Catalogue& all_policies();

}  // namespace serve::test
