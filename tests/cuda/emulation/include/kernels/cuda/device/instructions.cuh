#pragma once
// Hides the header of this name, which says what each function does.

#include <serve/quant/floats.hpp>

#include "tests/cuda/emulation/prelude.hpp"

namespace serve::detail::gpu {

namespace emulation = test::emulation;

template <class T>
T& shared_memory() {
  return *static_cast<T*>(emulation::shared_base());
}

inline void release_next_kernel() {}
inline void await_earlier_kernels() { emulation::await_earlier(); }

template <class Wide>
Wide load_once(const Wide* data) {
  if (reinterpret_cast<std::uintptr_t>(data) % sizeof(Wide) != 0) emulation::fault("a load is not aligned");
  return *data;
}

inline void copy_async(uint4* to, const void* from, bool present = true) {
  emulation::start_copy(to, from, sizeof *to, present);
}
inline void copy_async(uint2* to, const void* from) { emulation::start_copy(to, from, sizeof *to, true); }
inline void commit_copies() { emulation::commit_copy_group(); }

template <int Pending>
void await_copies() {
  emulation::await_copy_groups(Pending);
}

inline uint4 load_matrices(const void* row) {
  emulation::check_shared(row, sizeof(uint4));
  return emulation::warp_instruction<uint4>(emulation::do_load_matrices, row);
}

inline uint4 load_matrices_transposed(const void* row) {
  emulation::check_shared(row, sizeof(uint4));
  return emulation::warp_instruction<uint4>(emulation::do_load_matrices_transposed, row);
}

[[gnu::noinline]] inline void mma(float (&sums)[4], uint4 left, uint2 right) {
  const emulation::MmaInput input{
      {sums[0], sums[1], sums[2], sums[3]}, {left.x, left.y, left.z, left.w}, {right.x, right.y}};
  const auto result = emulation::warp_instruction<float4>(emulation::do_mma, input);
  std::memcpy(sums, &result, sizeof sums);
}

inline std::uint32_t pair_of(float first, float second) {
  return BFloat16::from(first).bits | std::uint32_t{BFloat16::from(second).bits} << 16;
}

template <class Operation>
std::uint32_t on_pairs(std::uint32_t left, std::uint32_t right, const Operation& operation) {
  const auto half = [](std::uint32_t pair, int i) {
    return BFloat16{static_cast<std::uint16_t>(pair >> 16 * i)}.value();
  };
  return pair_of(operation(half(left, 0), half(right, 0)), operation(half(left, 1), half(right, 1)));
}

inline std::uint32_t subtract_pairs(std::uint32_t left, std::uint32_t right) {
  return on_pairs(left, right, std::minus());
}
inline std::uint32_t multiply_pairs(std::uint32_t left, std::uint32_t right) {
  return on_pairs(left, right, std::multiplies());
}

inline std::uint32_t mask_and_fill(std::uint32_t bits, std::uint32_t mask, std::uint32_t fill) {
  return (bits & mask) | fill;
}
inline float half_to_float(std::uint16_t bits) { return Float16{bits}.value(); }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

}  // namespace serve::detail::gpu
