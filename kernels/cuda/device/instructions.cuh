#pragma once
// All the PTX that the kernels use, and their one way to shared memory. The tests' emulation has a header of the same
// name, in which each function is written out in C++.
//
// A "pair" is two bf16 values in a word, the first in the low half.

#include <cstdint>

#include <cuda_runtime.h>

namespace serve::detail::gpu {

/// The block's shared memory, whose size is given at launch.
template <class T>
__device__ T& shared_memory() {
  extern __shared__ uint4 shared_words[];
  return *reinterpret_cast<T*>(shared_words);
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Lets the next kernel start once every block of this one has got here. See Stream.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns when the kernel before this one has ended and its writes are visible. A block must call it even if it has no
/// work, or this kernel could end first and the next one would not wait for that one.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Loads what will not be read again, so that caches give it up first.
__device__ inline uint4 load_once(const uint4* data) { return __ldcs(data); }
__device__ inline uint2 load_once(const uint2* data) { return __ldcs(data); }

/// Starts a copy from global to shared memory. Unless `present`, nothing is read and zeros are written.
__device__ inline void copy_async(uint4* to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
               : "memory");
}

__device__ inline void copy_async(uint2* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(to)), "l"(__cvta_generic_to_global(from))
               : "memory");
}

/// Makes a group of the copies that this thread has started since the last call.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Returns when all of this thread's groups but the latest `Pending` have arrived.
template <int Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// A warp loads four 8 x 8 matrices from shared memory. Lanes 8m to 8m + 7 point at the rows of matrix m, and word m of
/// lane i receives row i / 4, columns 2 (i % 4) and the next.
__device__ inline uint4 load_matrices(const void* row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(shared_address(row))
               : "memory");
  return pairs;
}

__device__ inline uint4 load_matrices_transposed(const void* row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(shared_address(row))
               : "memory");
  return pairs;
}

/// A warp adds left (16 x 16) times right (16 x 8) to sums (16 x 8). With r = lane / 4 and c = 2 (lane % 4), a lane has
///   left:   the pairs at (r, c), (r + 8, c), (r, c + 8) and (r + 8, c + 8), along a row;
///   right:  the pairs at (c, r) and (c + 8, r), down a column;
///   sums:   (r, c), (r, c + 1), (r + 8, c) and (r + 8, c + 1).
__device__ inline void mma(float (&sums)[4], uint4 left, uint2 right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
}

/// Rounds to nearest, ties to even.
__device__ inline std::uint32_t pair_of(float first, float second) {
  std::uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

/// As right * -1 + left, since sm_80 has no subtraction of pairs.
__device__ inline std::uint32_t subtract_pairs(std::uint32_t left, std::uint32_t right) {
  std::uint32_t difference = 0;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(difference) : "r"(right), "r"(0xbf80bf80), "r"(left));
  return difference;
}

/// As left * right - 0, for the same reason.
__device__ inline std::uint32_t multiply_pairs(std::uint32_t left, std::uint32_t right) {
  std::uint32_t product = 0;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(left), "r"(right), "r"(0x80008000));
  return product;
}

/// (bits & mask) | fill in one instruction, which the compiler does not find when both are constants.
__device__ inline std::uint32_t mask_and_fill(std::uint32_t bits, std::uint32_t mask, std::uint32_t fill) {
  std::uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(fill));
  return result;
}

__device__ inline float half_to_float(std::uint16_t bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Good to 2 units in the last place, and exact at 0 and at minus infinity.
__device__ inline float fast_exp2(float x) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

__device__ inline float fast_reciprocal(float x) {
  float reciprocal = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

}  // namespace serve::detail::gpu
