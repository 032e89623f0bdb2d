#pragma once

#include <string>

#include <nlohmann/json_fwd.hpp>

#include "src/results/settings.hpp"

namespace serve::detail {

/// The SHA-256 of the running program, which covers every policy that was compiled into it.
const std::string& program_digest();

/// Every flag that has a value, by name, as the text or list of texts that would set it again.
nlohmann::ordered_json flags_json(const Flags& flags);

/// The program, the policies, the model, the back end and the limits.
nlohmann::ordered_json engine_provenance(const EngineInfo& engine);

/// All that is needed to judge a result and to run it again.
nlohmann::ordered_json provenance_json(const BenchSettings& settings, const EngineInfo& engine);

}  // namespace serve::detail
