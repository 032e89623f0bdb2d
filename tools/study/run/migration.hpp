#pragma once
// What a stored result's run was, in today's settings.

#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/study/catalogue.hpp>

#include "tools/eval/settings.hpp"

namespace serve::detail::studies {

/// From a result's provenance, with each KEY=VALUE of `overrides` in place of what it recorded. A result of an earlier
/// release gets that release's defaults, and every result the device profile that it recorded.
BenchSettings recorded_bench_settings(const nlohmann::json& result, const std::vector<std::string>& overrides,
                                      const Catalogue& policies);
EvalSettings recorded_eval_settings(const nlohmann::json& result, const std::vector<std::string>& overrides,
                                    const Catalogue& policies);

/// Whether a line that tells how a new run's provenance differs from the result's is the migration's own doing.
bool is_due_to_migration(const nlohmann::json& result, const std::string& difference);

}  // namespace serve::detail::studies
