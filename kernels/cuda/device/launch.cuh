#pragma once
// The one way in which kernels are started.

#include <cuda_runtime.h>

#include "kernels/cuda/runtime.hpp"

namespace serve::detail::gpu {

struct Grid {
  int columns = 1;  ///< Blocks along blockIdx.x, which the device starts first.
  int rows = 1;     ///< Along blockIdx.y; at most 65,535.
  int threads = 0;
  std::size_t shared_bytes = 0;
};

/// How many of the grid's blocks one multiprocessor runs at once.
template <class... Arguments>
int resident_blocks(const Grid& grid, void (*kernel)(Arguments...)) {
  return resident_blocks(reinterpret_cast<const void*>(kernel), grid.threads, grid.shared_bytes);
}

/// An empty grid launches nothing.
template <class... Arguments>
void launch(Stream& stream, const Grid& grid, void (*kernel)(Arguments...),
            const std::type_identity_t<Arguments>&... arguments) {
  if (grid.columns == 0 || grid.rows == 0) return;
  const bool can_wait = load_kernel(reinterpret_cast<const void*>(kernel)).can_wait;
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(grid.columns, grid.rows),
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = grid.shared_bytes,
                                  .stream = stream.handle(),
                                  .attrs = &overlap,
                                  .numAttrs = stream.next_may_overlap() && can_wait ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace serve::detail::gpu
