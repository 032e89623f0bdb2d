#include <serve/core/random.hpp>

#include "bench/gpu/limits.hpp"
#include "kernels/cuda/device/warp.cuh"

namespace serve::bench {
namespace {

using namespace detail::gpu;

constexpr int probe_threads = 256;
constexpr int words_each = 8;

__device__ std::int64_t word_index(int i) {
  return (std::int64_t{block_column()} * words_each + i) * probe_threads + thread_index();
}

/// bf16 values between -1 and 1.
__global__ void fill_words(uint4* data) {
  follow_earlier_kernels();
  for (int i = 0; i < words_each; ++i) {
    const auto value = [&](int which) { return static_cast<float>(2 * random_unit(word_index(i), which) - 1); };
    const auto pair = [&](int which) { return pair_of(value(2 * which), value(2 * which + 1)); };
    data[word_index(i)] = {pair(0), pair(1), pair(2), pair(3)};
  }
}

__global__ void read_words(uint4* data) {
  follow_earlier_kernels();
  std::uint32_t common_bits = ~0U;
#pragma unroll
  for (int i = 0; i < words_each; ++i) {
    const uint4 word = load_once(data + word_index(i));
    common_bits &= word.x & word.y & word.z & word.w;
  }
  if (common_bits == ~0U) data[0] = {};  // It never happens, but the compiler has to load the words to know.
}

Grid grid_over(std::int64_t words) { return {static_cast<int>(words / words_each / probe_threads), 1, probe_threads}; }

}  // namespace

void fill_with_noise(Stream& stream, void* data, std::int64_t words) {
  launch(stream, grid_over(words), fill_words, static_cast<uint4*>(data));
}

void read_memory(Stream& stream, void* data, std::int64_t words) {
  launch(stream, grid_over(words), read_words, static_cast<uint4*>(data));
}

}  // namespace serve::bench
