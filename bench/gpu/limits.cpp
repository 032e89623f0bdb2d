#include "bench/gpu/limits.hpp"

#include <algorithm>
#include <chrono>

#include "kernels/cuda/blas.hpp"

namespace serve::bench {

GpuLimits measure_gpu_limits(int side) {
  namespace gpu = detail::gpu;
  const Bytes size = Bytes{32} * side * side;
  gpu::Stream stream;
  gpu::Blas blas(stream);
  const gpu::Memory source = gpu::Memory::on_device(size);
  const gpu::Memory target = gpu::Memory::on_device(size);
  fill_with_noise(stream, source.data(), size / 16);

  const auto per_second = [&](const std::function<void()>& work) {
    constexpr int repeats = 10;
    double best = 0;
    for (int trial = 0; trial < 5; ++trial) {
      stream.finish();
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < repeats; ++i) {
        work();
      }
      stream.finish();
      best = std::max(best, repeats / seconds(std::chrono::steady_clock::now() - start));
    }
    return best;
  };
  const gpu::Product square{.matrices = {{.data = source.data(), .outputs = side, .patches = side / gpu::patch_inputs}},
                            .count = 1,
                            .input = {source.data<BFloat16>() + side * side, side},
                            .rows = side,
                            .output = {target.data<BFloat16>(), side}};
  return {.read = size * per_second([&] { read_memory(stream, source.data(), size / 16); }),
          .copy = 2 * size * per_second([&] { stream.copy(target.data(), source.data(), size); }),
          .products = 2.0 * side * side * side * per_second([&] { blas.multiply(square); })};
}

}  // namespace serve::bench
