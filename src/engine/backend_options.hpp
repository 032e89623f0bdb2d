#pragma once

#include <serve/engine/backend.hpp>
#include <serve/engine/options.hpp>

namespace serve::detail {

inline BackendOptions backend_options(const EngineOptions& options) {
  return {.name = options.backend,
          .threads = options.threads,
          .instruction_set = options.instruction_set,
          .seed = options.seed,
          .progress = options.progress,
          .enforce_eager = options.enforce_eager,
          .batch_invariant = options.batch_invariant};
}

/// The profile that the options give or name, or else the back end's own. That of an unknown GPU has no rates.
std::shared_ptr<const DeviceProfile> profile_for(const EngineOptions& options);

/// The cache policy of a run that names none: `lru`, unless the simulated engine reuses no prefixes, as vLLM 0.18 does
/// not for a hybrid.
std::string default_cache(const ModelShape& shape, const EngineOptions& options);

/// The shipped profile of the GPU that CUDA knows by this name; empty if there is none.
std::string profile_of_gpu(std::string_view name);

}  // namespace serve::detail
