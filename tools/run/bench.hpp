#pragma once
// One benchmark run, from its settings to its result file.

#include <nlohmann/json_fwd.hpp>

#include <serve/study/metrics.hpp>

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

/// Tells `progress` how many of the workload's tokens are done. Both must outlive it.
StepObserver token_progress(const Workload& workload, const Progress& progress);

Workload bench_workload(const BenchSettings& settings, const Progress& progress = {});

BenchRun run_bench(const BenchSettings& settings, Workload workload, const EngineMaker& make_engine,
                   const Progress& progress = {}, const StepObserver& observer = {});

/// For a simulated run whose requests queued: runs it again with more of what they waited for, and says whether that is
/// a bottleneck. Otherwise it is bottleneck().
std::string tested_bottleneck(const BenchSettings& settings, const BenchRun& run, const EngineMaker& make_engine,
                              const Progress& progress);

/// The result file's content. docs/results.md lists the keys.
nlohmann::ordered_json result_json(const BenchSettings& settings, const BenchRun& run);

/// As the file has it, so that a result can be read and compared as text.
std::string one_key_a_line(const nlohmann::ordered_json& json);

}  // namespace serve::detail
