#pragma once

#include <string>

#include <serve/engine/result.hpp>
#include <serve/sim/profile.hpp>

namespace serve {

/// How far to trust a simulated run.
struct Accuracy {
  ValidatedClass nearest;  ///< It has no runs if none is like this one.
  std::string summary;
};

/// Goes by the runs of the same runtime and kind of model, dense or a mixture: on the same hardware if there are any,
/// and otherwise on all that has some.
Accuracy accuracy_of(const EngineInfo& engine);

}  // namespace serve
