#pragma once
// Everything that says what a run is, as the command line and a study's manifest set it.

#include <string>
#include <vector>

#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

#include "src/support/flags.hpp"

namespace serve::detail {

struct EngineSettings {
  std::string model = "qwen3.5-4b";
  PolicyNames policies;
  EngineOptions options;
};

struct BenchSettings {
  EngineSettings engine;
  WorkloadOptions workload;  ///< Its seed is not used: the engine's is.
  Slo goodput;
  double warm_up = 0;
  double drain = 0;
  std::vector<double> percentiles{99};
  bool save_detailed = false;

  MetricOptions metric_options() const { return {.goodput = goodput, .warm_up = warm_up, .drain = drain}; }
};

inline constexpr const char* unread_length_hints =
    "--length-hints needs a policy that reads them, such as sjf; one of your own in the namespace serve has to say "
    "`static constexpr bool needs_length_hints = true`";

/// Writes out those that depend on the runtime, so that a record of the settings means the same under any.
void fill_in_defaults(EngineSettings& settings, const EngineInfo& engine);

// The settings must outlive the flags.
Flag& add_size(Flags& flags, std::string name, std::optional<Bytes>& size, std::string help);
void add_engine_flags(Flags& flags, EngineSettings& settings);
void add_bench_flags(Flags& flags, BenchSettings& settings);

}  // namespace serve::detail
