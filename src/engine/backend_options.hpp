#pragma once

#include <serve/backend/backend.hpp>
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

/// The shipped profile of this machine's GPU, as far as its name tells, and else that of a common one.
std::string profile_of_gpu();

}  // namespace serve::detail
