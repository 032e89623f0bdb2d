#pragma once
// Comes before every CUDA source that the host's compiler builds. The toolkit's own header gives the vector types and
// makes most keywords empty; this adds the rest of them, the built-in variables and the intrinsics.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#include <cuda_runtime.h>

#include "tests/cuda/emulation/emulation.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline
#define cudaLaunchKernelEx emulated_launch

inline const uint3& threadIdx = serve::test::emulation::place.thread;
inline const uint3& blockIdx = serve::test::emulation::place.block;
inline const dim3& blockDim = serve::test::emulation::place.threads;
inline const dim3& gridDim = serve::test::emulation::place.blocks;

template <class... Arguments>
cudaError_t emulated_launch(const cudaLaunchConfig_t* config, void (*kernel)(Arguments...),
                            const std::type_identity_t<Arguments>&... arguments) {
  static_assert((sizeof(Arguments) + ... + 0) <= 4096 && (std::is_trivially_copyable_v<Arguments> && ...));
  return serve::test::emulation::launch_kernel(*config, reinterpret_cast<const void*>(kernel),
                                               [=] { kernel(arguments...); });
}

inline void __syncthreads() { serve::test::emulation::block_barrier(); }
inline void __syncwarp() { serve::test::emulation::meet_warp(serve::test::emulation::do_nothing); }

inline float __shfl_sync(unsigned /*all lanes*/, float value, int source) {
  using namespace serve::test::emulation;
  return warp_instruction<float>(do_shuffle, ShuffleInput{std::bit_cast<std::uint32_t>(value), source});
}

inline float __shfl_xor_sync(unsigned lanes, float value, int distance) {
  return __shfl_sync(lanes, value, static_cast<int>(threadIdx.x) ^ distance);
}

inline unsigned __shfl_xor_sync(unsigned lanes, unsigned value, int distance) {
  return std::bit_cast<unsigned>(__shfl_xor_sync(lanes, std::bit_cast<float>(value), distance));
}

inline unsigned long long atomicAdd(unsigned long long* sum, unsigned long long value) {
  return std::atomic_ref(*sum).fetch_add(value);
}

inline bool __all_sync(unsigned /*all lanes*/, bool holds) {
  return serve::test::emulation::warp_instruction<bool>(serve::test::emulation::do_vote_all, holds);
}

/// Byte i of the result is the one of the eight that nibble i of `selectors` names.
inline std::uint32_t __byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selectors) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= static_cast<std::uint32_t>(bytes >> (selectors >> (4 * i) & 7) * 8 & 0xff) << (8 * i);
  }
  return result;
}

inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int min(int left, int right) { return std::min(left, right); }
inline int max(int left, int right) { return std::max(left, right); }
#if !__GLIBC_PREREQ(2, 42)
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
#endif

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
