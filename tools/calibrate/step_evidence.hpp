#pragma once
// Timed steps to fit a profile to: from a probe of a real back end, or from step logs.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <serve/sim/calibration.hpp>
#include <serve/study/catalogue.hpp>

#include "src/results/settings.hpp"

namespace serve::detail {

/// Steps, and what they were measured on.
struct Evidence {
  std::vector<TimedStep> steps;
  ModelShape shape;
  std::unique_ptr<AnyQuant> quant;  ///< The codecs may point into it.
  CodecTable codecs;
  std::string description;
  std::vector<std::string> notices;
  bool simulated = false;
  std::optional<Bytes> memory;  ///< Known only of this machine.
};

/// Times the settings' back end. An empty model or scheme is the default one.
Evidence evidence_from_probe(const Catalogue& policies, EngineSettings settings, ProbeOptions limits);
/// Reads the files of `bench --step-log`. An empty model or scheme is the one that they name.
Evidence evidence_from_logs(const Catalogue& policies, EngineSettings settings, const std::vector<std::string>& logs);

/// A CSV of each step's work, measured time and predicted time.
std::string residuals_csv(const Evidence& evidence, const DeviceProfile& profile);

}  // namespace serve::detail
