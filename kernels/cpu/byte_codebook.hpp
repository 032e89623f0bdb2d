#pragma once

#include <cstdint>

#include <serve/quant/forms.hpp>

namespace serve::detail {

/// A codebook as the integer tiles look it up: entry i is `unit * (entries[i] - bias)`. A codebook of whole multiples
/// of one number, up to `reach` times it, is exact (FP4 is); any other is rounded, as the activations are.
struct ByteCodebook {
  /// With 7 bits an entry is the same byte signed or unsigned, and two products with 8-bit inputs fit in 16 bits.
  static constexpr int reach = 63;
  static constexpr int bias = 64;

  std::uint8_t entries[16] = {};
  float unit = 0;

  static ByteCodebook nearest_to(const Codebook& codebook);
};

}  // namespace serve::detail
