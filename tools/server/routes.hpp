#pragma once

#include <vector>

#include "tools/server/engine_loop.hpp"
#include "tools/server/http_server.hpp"
#include "tools/server/served_model.hpp"

namespace serve::detail {

/// Every route of the API. The arguments must outlive them.
std::vector<Route> api_routes(const ServedModel& model, EngineLoop& loop, const ServerMetrics& metrics);

}  // namespace serve::detail
