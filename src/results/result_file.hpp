#pragma once
// What a benchmark run came to, and its result file.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/engine/result.hpp>
#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

#include "src/results/settings.hpp"

namespace serve::detail {

/// For a second, on all of a back end's threads.
struct MachineLimits {
  double bytes = 0;
  std::map<std::string, double> operations;  ///< By the activations that are multiplied. Empty for `portable`.
};

/// Medians of a few probes. It takes about a second, and 1 GiB.
MachineLimits measure_limits(const BackendInfo& backend);

/// `bench --profile`: each family of kernels against the machine's limits. bench/README.md lists the keys.
nlohmann::ordered_json kernel_report(const Result& result, const MachineLimits& limits);

/// That content, for a terminal.
std::string kernel_table(const nlohmann::ordered_json& report);

struct OfferedLoad {
  /// What `--request-rate` counts: a conversation or an agent job is one, however many requests it has.
  std::int64_t jobs = 0;
  /// Requests a second, later turns included. None for requests sent all at once, which has no rate.
  std::optional<double> arrival_rate;
  /// The queue kept growing while requests arrived, by more than chance explains. Latencies then depend on the
  /// length of the run.
  bool overloaded = false;
};

OfferedLoad offered_load(const WorkloadOptions& options, const Workload& workload, const Result& result);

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

/// The result file's content. `servelab keys result` lists the keys.
nlohmann::ordered_json result_json(const BenchSettings& settings, const BenchRun& run);

/// As the file has it, so that a result can be read and compared as text.
std::string one_key_a_line(const nlohmann::ordered_json& json);

/// The SHA-256 of the running program, which covers every policy that was compiled into it.
const std::string& program_digest();

/// Every flag that has a value, by name, as the text or list of texts that would set it again.
nlohmann::ordered_json flags_json(const Flags& flags);

/// The program, the policies, the model, the back end and the limits.
nlohmann::ordered_json engine_provenance(const EngineInfo& engine);

/// All that is needed to judge a result and to run it again.
nlohmann::ordered_json provenance_json(const BenchSettings& settings, const EngineInfo& engine);

}  // namespace serve::detail
