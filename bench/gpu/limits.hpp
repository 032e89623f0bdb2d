#pragma once
// What the GPU can do at best, which the back end's speed is a share of.

#include "kernels/cuda/runtime.hpp"

namespace serve::bench {

struct GpuLimits {
  double read = 0;      ///< Bytes a second, of a kernel that only reads.
  double copy = 0;      ///< Bytes read and written a second, of cudaMemcpy.
  double products = 0;  ///< Operations a second, of cuBLAS on large square matrices in bf16.

  double bandwidth() const { return read > copy ? read : copy; }
};

/// On random data, as zeros run faster. Each is the best of several runs. `side` is that of cuBLAS's matrices, and a
/// multiple of 64; memory is read from 16 of them, which at 8,192 is far more than any L2.
GpuLimits measure_gpu_limits(int side);

/// The kernels of read_memory.cu. `words` are of 16 bytes.
void fill_with_noise(detail::gpu::Stream& stream, void* data, std::int64_t words);
void read_memory(detail::gpu::Stream& stream, void* data, std::int64_t words);

}  // namespace serve::bench
