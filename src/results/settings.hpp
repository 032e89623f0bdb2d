#pragma once
// Everything that says what a run is, as the command line and a study's manifest set it.

#include <string>
#include <vector>

#include <serve/fleet/options.hpp>
#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

#include "src/support/flags.hpp"

namespace serve::detail {

struct EngineSettings {
  std::string model = "qwen3.5-4b";
  PolicyNames policies;
  EngineOptions options;
};

struct FleetSettings {
  FleetOptions options;  ///< Without the policies and the roles' engines, which the rest names.
  std::string router;    ///< Empty is `round-robin`.
  std::string decode_router;
  std::string autoscaler = "none";
  // KEY=VALUE: engine flags for one role.
  std::vector<std::string> prefill;
  std::vector<std::string> decode;

  /// If not, there is one engine and no router.
  bool is_fleet() const;
  bool has_role_flags() const { return !prefill.empty() || !decode.empty(); }
};

struct BenchSettings {
  EngineSettings engine;
  WorkloadOptions workload;  ///< Its seed is not used: the engine's is.
  Slo goodput;
  Duration goodput_itl = forever;
  Duration goodput_jct = forever;
  double warm_up = 0;
  double drain = 0;
  std::vector<double> percentiles{99};
  bool save_detailed = false;
  FleetSettings fleet;

  MetricOptions metric_options() const {
    return {
        .goodput = goodput, .warm_up = warm_up, .drain = drain, .goodput_itl = goodput_itl, .goodput_jct = goodput_jct};
  }
};

inline constexpr const char* unread_length_hints =
    "--length-hints needs a policy that reads them, such as sjf; one of your own in the namespace serve has to say "
    "`static constexpr bool needs_length_hints = true`";

/// Writes out those that depend on the runtime, so that a record of the settings means the same under any.
void fill_in_defaults(EngineSettings& settings, const EngineInfo& engine);

/// The engine of a role that has these flags of its own. Throws InputError for one that a role cannot have.
EngineSettings settings_of_role(const EngineSettings& fleets, const std::vector<std::string>& assignments);

// The settings must outlive the flags.
Flag& add_size(Flags& flags, std::string name, std::optional<Bytes>& size, std::string help);
void add_engine_flags(Flags& flags, EngineSettings& settings);
Flag& add_seconds(Flags& flags, std::string name, Duration& time, Bounds bounds, std::string help);
void add_fleet_flags(Flags& flags, FleetSettings& settings);
void add_bench_flags(Flags& flags, BenchSettings& settings);

}  // namespace serve::detail
