#pragma once
// Fitting one device's runtime to a user's own serving runs, and which runs to make for that.

#include <string>
#include <vector>

#include "tools/calibrate/runtime_fit.hpp"

namespace serve::detail {

inline constexpr std::size_t min_calibration_runs = 4;

struct OwnRunsFit {
  DeviceProfile profile;
  std::string errors;     ///< A table for a terminal.
  std::string residuals;  ///< A CSV.
  bool is_poor = false;   ///< Worse on held-out runs than a shipped profile usually is with no fit at all.
};

/// Each run is held out once, with at most a tenth of the others.
OwnRunsFit fit_own_runs(const DeviceProfile& start, std::vector<MeasuredRun> runs, const Catalogue& policies,
                        const Progress& progress);

/// A shell script of `vllm bench serve` commands that tell the constants apart, sized for the model on this device.
std::string suggested_runs(const BenchSettings& settings, const DeviceProfile& start, const Catalogue& policies);

}  // namespace serve::detail
