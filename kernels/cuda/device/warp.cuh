#pragma once
// What most kernels need: a thread's place, sums over lanes, bf16 pairs and activation functions.
// Kernels are compiled without contraction, so a multiplication and an addition are fused only where fmaf says so.

#include <cmath>
#include <numbers>

#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/views.hpp"

namespace serve::detail::gpu {

inline constexpr unsigned all_lanes = 0xffffffff;
inline constexpr float log2_e = std::numbers::log2e_v<float>;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int block_threads() { return static_cast<int>(blockDim.x); }
__device__ inline int block_column() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_row() { return static_cast<int>(blockIdx.y); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / warp_size); }
__device__ inline int block_warps() { return static_cast<int>(blockDim.x / warp_size); }

/// For a kernel with nothing to do while the one before it runs.
__device__ inline void follow_earlier_kernels() {
  release_next_kernel();
  await_earlier_kernels();
}

/// The sum over each run of `Lanes` lanes, with the same bits in all of them.
template <int Lanes = warp_size>
__device__ float lane_sum(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(all_lanes, value, distance);
  }
  return value;
}

template <int Lanes = warp_size>
__device__ float lane_max(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

/// Several neighbouring values as one wide one, which must be aligned to its size.
template <class Wide, class T>
__device__ Wide& as(T* values) {
  return *reinterpret_cast<Wide*>(values);
}

template <class Wide, class T>
__device__ const Wide& as(const T* values) {
  return *reinterpret_cast<const Wide*>(values);
}

__device__ inline float first_of(std::uint32_t pair) { return bits_as<float>(pair << 16); }
__device__ inline float second_of(std::uint32_t pair) { return bits_as<float>(pair & 0xffff0000); }
__device__ inline BFloat16 narrow(float value) { return {static_cast<std::uint16_t>(pair_of(value, 0))}; }

__device__ inline float fast_exp(float x) { return fast_exp2(x * log2_e); }
__device__ inline float sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }
__device__ inline float silu(float x) { return x * sigmoid(x); }

/// What a root-mean-square norm multiplies by.
__device__ inline float inverse_rms(float squares, int count, float epsilon) {
  return rsqrtf(fmaf(squares, fast_reciprocal(static_cast<float>(count)), epsilon));
}

}  // namespace serve::detail::gpu
