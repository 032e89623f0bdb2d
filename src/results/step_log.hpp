#pragma once

#include <string>

#include <serve/engine/report.hpp>

#include "src/results/settings.hpp"

namespace serve::detail {

/// A step as a line of JSON. Its lists are sorted by request, and its times read back exactly. The line of step 0 also
/// has the format's version, and what calibration must know of the engine.
std::string step_log_line(const StepReport& report, const EngineSettings& engine);

}  // namespace serve::detail
