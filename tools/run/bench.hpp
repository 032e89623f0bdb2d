#pragma once
// One benchmark run, from its settings to its result file.

#include <serve/study/any_engine.hpp>
#include <serve/study/metrics.hpp>

#include "src/results/result_file.hpp"
#include "src/results/settings.hpp"

namespace serve::detail {

/// Throws InputError for a model on the hub that this engine would refuse, as for its size, having fetched only its
/// config.
void refuse_before_download(const EngineSettings& settings, const EngineMaker& make_engine, const Progress& progress);
/// Only its shape on `sim`.
Model model_for(const EngineSettings& settings, const EngineMaker& make_engine, const Progress& progress);

/// Tells `progress` how many of the workload's tokens are done. Both must outlive it.
StepObserver token_progress(const Workload& workload, const Progress& progress);

Workload bench_workload(const BenchSettings& settings, const Progress& progress = {});

BenchRun run_bench(const BenchSettings& settings, Workload workload, const EngineMaker& make_engine,
                   const Progress& progress = {}, const StepObserver& observer = {});

/// For a simulated run whose requests queued: runs it again with more of what they waited for, and says whether that is
/// a bottleneck. Otherwise it is bottleneck().
std::string tested_bottleneck(const BenchSettings& settings, const BenchRun& run, const EngineMaker& make_engine,
                              const Progress& progress);

}  // namespace serve::detail
