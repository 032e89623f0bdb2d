#pragma once
// AVX-512 with VNNI: 32 registers of 16 floats. portable.cpp says what each member means.
// Whoever includes this declares the intrinsics first: avx512_vnni.cpp the real ones, and the tests an emulation.

#include "kernels/cpu/vector/table.hpp"

namespace serve::detail {
// Internal linkage keeps the two builds, and every loop instantiated for them, apart in one program.
namespace {

struct Avx512 {
  static constexpr int lanes = 16;
  static constexpr int panel_vectors = 2;
  static constexpr int strip_vectors = 2;
  static constexpr int float_tile_tokens = 8;
  static constexpr int int8_tile_tokens = 6;
  static constexpr int int4_tile_tokens = 6;
  static constexpr bool multiplies_bf16 = false;

  using Floats [[gnu::vector_size(64)]] = float;
  using Ints [[gnu::vector_size(64)]] = std::int32_t;
  using Words [[gnu::vector_size(64)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(64)]] = std::int16_t;
  using Longs [[gnu::vector_size(64)]] = std::uint64_t;
  using HalfWords [[gnu::vector_size(32)]] = std::uint16_t;

  /// With every lane chosen, a masked conversion is the plain one, about which GCC 12 warns falsely.
  static constexpr std::uint16_t all_lanes = 0xffff;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
  static Words widen(HalfWords halves) { return Words(_mm512_maskz_cvtepu16_epi32(all_lanes, __m256i(halves))); }
  static Floats from_float16(HalfWords halves) { return _mm512_maskz_cvtph_ps(all_lanes, __m256i(halves)); }

  static Words gather_blocks(const std::byte* const* blocks) {
    __m128i quarters[4];
    for (int i = 0; i < 4; ++i) {
      std::memcpy(quarters + i, blocks[i], sizeof(__m128i));
    }
    __m512i all = _mm512_maskz_broadcast_i32x4(all_lanes, quarters[0]);
    for (int i = 1; i < 4; ++i) {
      all = _mm512_mask_broadcast_i32x4(all, 15 << 4 * i, quarters[i]);
    }
    return Words(all);
  }

  static Words look_up(Words entries, Words codes) {
    return Words(_mm512_shuffle_epi8(__m512i(entries), __m512i(codes)));
  }

  static std::int32_t start_of_sums(int first, int second) { return first + second; }
  static Ints add_nibble_products(Ints sums, Words nibbles, Ints inputs) {
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(nibbles), __m512i(inputs)));
  }
  static Ints nibble_total(Ints sums) { return sums; }

  static constexpr bool unsigned_bytes = true;
  static Ints add_byte_products(Ints sums, Words weights, Ints inputs) {
    return add_nibble_products(sums, weights, inputs);
  }

  template <class Vector>
  static Vector held(Vector vector) {
#ifndef SERVE_EMULATED_AVX512  // The emulation has no register so wide.
    asm("" : "+v"(vector));
#endif
    return vector;
  }

  template <bool Signed>
  static Words widen_bytes(HalfWords bytes) {
    return Words(Signed ? _mm512_cvtepi8_epi16(__m256i(bytes)) : _mm512_cvtepu8_epi16(__m256i(bytes)));
  }
  static Ints add_short_products(Ints sums, Words a, Words b) {
    return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
  }
};

}  // namespace
}  // namespace serve::detail
