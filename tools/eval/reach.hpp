#pragma once
// Whether a measurement of quality would put the policies to work. One that never acts loses nothing, and a KL
// divergence of 0 would pass for a finding.

#include <string>

#include <serve/study/catalogue.hpp>

#include "tools/eval/settings.hpp"

namespace serve::detail {

/// Each names a lossy policy that would never act there, and why. It is empty if all would.
struct IdlePolicies {
  std::string in_windows;
  std::string everywhere;  ///< In the tasks too.
};

/// It reads only the model's shape.
IdlePolicies idle_policies(const EvalSettings& settings, const Catalogue& policies, const Progress& progress = {});

}  // namespace serve::detail
