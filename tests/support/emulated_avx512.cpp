// The AVX-512 kernels, compiled from their own source for a processor that has only AVX2. The compiler splits their
// wide vectors, and the intrinsics that they use are written out here lane by lane.

#include "kernels/cpu/instruction_set.hpp"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these are the intrinsics' names
namespace serve::detail {
namespace {

using __m512 [[gnu::vector_size(64)]] = float;
using __m512i [[gnu::vector_size(64)]] = long long;
using __m512bh [[gnu::vector_size(64)]] = std::uint16_t;
using __m256i [[gnu::vector_size(32)]] = long long;
using __m128i [[gnu::vector_size(16)]] = long long;
using Lanes32 [[gnu::vector_size(64)]] = std::int32_t;
using UnsignedLanes32 [[gnu::vector_size(64)]] = std::uint32_t;
using Lanes8 [[gnu::vector_size(64)]] = std::uint8_t;
using Lanes16 [[gnu::vector_size(32)]] = std::uint16_t;

[[gnu::noinline]] __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  for (int lane = 0; lane < 16; ++lane) {
    c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  }
  return c;
}

[[gnu::noinline]] __m512i _mm512_maskz_cvtepu16_epi32(std::uint16_t mask, __m256i a) {
  Lanes32 result{};
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) result[lane] = Lanes16(a)[lane];
  }
  return __m512i(result);
}

[[gnu::noinline]] __m512 _mm512_maskz_cvtph_ps(std::uint16_t mask, __m256i a) {
  __m512 result{};
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) result[lane] = Float16{Lanes16(a)[lane]}.value();
  }
  return result;
}

[[gnu::noinline]] __m512i _mm512_mask_broadcast_i32x4(__m512i source, std::uint16_t mask, __m128i a) {
  auto result = Lanes32(source);
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) result[lane] = static_cast<std::int32_t>(a[lane / 2 % 2] >> lane % 2 * 32);
  }
  return __m512i(result);
}
__m512i _mm512_maskz_broadcast_i32x4(std::uint16_t mask, __m128i a) {
  return _mm512_mask_broadcast_i32x4(__m512i{}, mask, a);
}

/// Each byte of `b` picks a byte from its own 16 of `a`, or zero if its top bit is set.
[[gnu::noinline]] __m512i _mm512_shuffle_epi8(__m512i a, __m512i b) {
  Lanes8 result{};
  for (int i = 0; i < 64; ++i) {
    if (Lanes8(b)[i] < 128) result[i] = Lanes8(a)[i / 16 * 16 + Lanes8(b)[i] % 16];
  }
  return __m512i(result);
}

/// Each lane adds four products of an unsigned byte of `a` and a signed byte of `b`, and does not saturate.
[[gnu::noinline]] __m512i _mm512_dpbusd_epi32(__m512i source, __m512i a, __m512i b) {
  auto sums = UnsignedLanes32(source);
  for (int byte = 0; byte < 4; ++byte) {
    const auto unsigned_bytes = Lanes32(UnsignedLanes32(a) >> 8 * byte & 0xff);
    const Lanes32 signed_bytes = Lanes32(UnsignedLanes32(b) << (24 - 8 * byte)) >> 24;
    sums += UnsignedLanes32(unsigned_bytes * signed_bytes);
  }
  return __m512i(sums);
}

template <class Byte>
[[gnu::noinline]] __m512i widened(__m256i bytes) {
  using Narrow [[gnu::vector_size(32)]] = std::uint8_t;
  using Wide [[gnu::vector_size(64)]] = std::int16_t;
  Wide result{};
  for (int i = 0; i < 32; ++i) {
    result[i] = static_cast<Byte>(Narrow(bytes)[i]);  // NOLINT(bugprone-signed-char-misuse): it is a number
  }
  return __m512i(result);
}
__m512i _mm512_cvtepi8_epi16(__m256i a) { return widened<std::int8_t>(a); }
__m512i _mm512_cvtepu8_epi16(__m256i a) { return widened<std::uint8_t>(a); }

/// Each lane adds the two products of its signed 16-bit numbers, and does not saturate.
[[gnu::noinline]] __m512i _mm512_dpwssd_epi32(__m512i source, __m512i a, __m512i b) {
  auto sums = UnsignedLanes32(source);
  for (const int shift : {0, 16}) {
    sums +=
        UnsignedLanes32((Lanes32(UnsignedLanes32(a) << shift) >> 16) * (Lanes32(UnsignedLanes32(b) << shift) >> 16));
  }
  return __m512i(sums);
}

__m512 without_subnormals(UnsignedLanes32 bits) {
  const UnsignedLanes32 has_exponent = ((bits & 0x7f800000) + 0x7f800000) >> 31;
  return __m512(bits & (-has_exponent | 0x80000000));
}

/// Each lane adds the product of its upper bf16 numbers and then that of its lower, rounding after each. Subnormal
/// inputs and results count as zero.
[[gnu::noinline]] __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  for (const int shift : {0, 16}) {
    const __m512 left = without_subnormals(UnsignedLanes32(a) << shift & 0xffff0000);
    const __m512 right = without_subnormals(UnsignedLanes32(b) << shift & 0xffff0000);
    sums = _mm512_fmadd_ps(left, right, without_subnormals(UnsignedLanes32(sums)));
  }
  return without_subnormals(UnsignedLanes32(sums));
}

}  // namespace
}  // namespace serve::detail
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#define SERVE_EMULATED_AVX512
#include "kernels/cpu/isa/avx512_bf16.hpp"

namespace serve::test {

extern constinit const detail::InstructionSet emulated_avx512_instructions =
    detail::make_instruction_set<detail::Avx512Bf16>("avx512-emulated");
extern constinit const detail::Bf16Kernels emulated_avx512_widening_kernels = detail::bf16_kernels<detail::Avx512>();

}  // namespace serve::test

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
#endif
