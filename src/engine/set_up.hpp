#pragma once
// From options to a working engine. Whatever can be refused without the weights is refused before they are loaded.

#include <serve/engine/core.hpp>

#include "src/engine/state.hpp"

namespace serve::detail {

/// Resolves the options, checks that the model and the pool fit, loads the weights and starts the policies.
void set_up(EngineState& state, const Model& model, const EngineOptions& options, Policies policies);

/// Makes `state.layout` and `state.retention`. The limits in `state.info` must have been resolved.
void set_up_pool(EngineState& state, const CodecTable& codecs, const EngineOptions& options);
/// What a back end has to reserve for that pool.
PoolExtent pool_extent(const EngineState& state);

// A back end that is loaded already goes before the one that the options name.
inline bool on_sim(const EngineOptions& options) {
  return options.loaded_backend ? !options.loaded_backend->info().has_tensors : options.backend == "sim";
}
inline bool on_gpu(const EngineOptions& options) {
  return options.loaded_backend ? options.loaded_backend->info().device_memory.has_value() : options.backend == "cuda";
}

}  // namespace serve::detail
