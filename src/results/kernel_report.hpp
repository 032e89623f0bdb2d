#pragma once
// `bench --profile`: each family of kernels against the machine's limits.

#include <map>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <serve/engine/result.hpp>

namespace serve::detail {

/// For a second, on all of a back end's threads.
struct MachineLimits {
  double bytes = 0;
  std::map<std::string, double> operations;  ///< By the activations that are multiplied. Empty for `portable`.
};

/// Medians of a few probes. It takes about a second, and 1 GiB.
MachineLimits measure_limits(const BackendInfo& backend);

/// docs/performance.md lists the keys.
nlohmann::ordered_json kernel_report(const Result& result, const MachineLimits& limits);

/// That content, for a terminal.
std::string kernel_table(const nlohmann::ordered_json& report);

}  // namespace serve::detail
