#pragma once
// What a stored result's run was, in today's settings.

#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "src/study/eval_settings.hpp"

namespace serve::detail::studies {

/// From a result's provenance, with each KEY=VALUE of `overrides` in place of what it recorded. A result of an earlier
/// release gets that release's defaults, and every result the device profile that it recorded.
BenchSettings recorded_bench_settings(const nlohmann::json& result, const std::vector<std::string>& overrides);
EvalSettings recorded_eval_settings(const nlohmann::json& result, const std::vector<std::string>& overrides);

}  // namespace serve::detail::studies
