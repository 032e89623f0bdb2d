#pragma once
// What a benchmark run came to, and its result file.

#include <optional>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "src/results/offered_load.hpp"
#include "src/results/settings.hpp"

namespace serve::detail {

struct BenchRun {
  Workload workload;
  Result result;
  Metrics metrics;
  OfferedLoad offered;
  std::string bottleneck;
};

struct LongestWait {
  Obstacle obstacle;
  double share;  ///< Of the requests' time.
};

/// What requests waited for most; nothing if they hardly queued.
std::optional<LongestWait> longest_wait(const Metrics& metrics);

/// The result file's content. docs/results.md lists the keys.
nlohmann::ordered_json result_json(const BenchSettings& settings, const BenchRun& run);

/// As the file has it, so that a result can be read and compared as text.
std::string one_key_a_line(const nlohmann::ordered_json& json);

}  // namespace serve::detail
