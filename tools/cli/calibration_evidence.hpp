#pragma once
// The timed steps that `servelab calibrate` fits a profile to.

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
  bool simulated = false;
  std::optional<Bytes> memory;  ///< Known only of this machine.
};

/// Times the settings' back end. An empty model or scheme is the default one.
Evidence evidence_from_probe(const Catalogue& policies, EngineSettings settings, ProbeOptions limits);

/// Reads the files of `bench --step-log`. An empty model or scheme is the one that they name.
Evidence evidence_from_logs(const Catalogue& policies, EngineSettings settings, const std::vector<std::string>& logs);

}  // namespace serve::detail
