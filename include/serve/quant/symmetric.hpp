#pragma once

#include <cstdint>

#include <serve/quant/rounding.hpp>

namespace serve {

/// A codec of weights with `Bits` bits each and a 16-bit scale for every `Group` inputs, which lowers to Int4Group.
/// The scale is signed, so that the weight farthest from zero lands on the lowest code and every code is of use.
template <int Bits, int Group>
struct SymmetricWeights {
  static_assert(Bits >= 2 && Bits <= 4 && Group % group_size == 0);
  static constexpr int rows = 1;
  static constexpr int cols = Group;
  static constexpr int zero = 1 << (Bits - 1);

  struct Block {
    Float16 scale;
    std::uint8_t runs[Group / 8][Bits];  ///< Eight codes plus `zero` in each, from the lowest bit up.
  };

  SERVE_HOST_DEVICE Block encode(const float* tile) const {
    Block block{.scale = half_scale(extreme(tile, cols) / -zero)};
    const float inverse = inverse_or_zero(block.scale.value());
    for (int run = 0; run < cols / 8; ++run) {
      std::uint32_t codes = 0;
      for (int i = 0; i < 8; ++i) {
        codes |= stored_code(tile[8 * run + i] * inverse) << i * Bits;
      }
      write_run(block, run, codes);
    }
    return block;
  }

  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    for (int i = 0; i < cols; ++i) {
      tile[i] = block.scale.value() * static_cast<float>(code(block, i));
    }
  }

  SERVE_HOST_DEVICE Int4Group lower(const Block& block, int group) const {
    Int4Group packed{.scale = block.scale};
    set_nibbles(packed.nibbles, [&](int i) { return code(block, group * group_size + i) + 8; });
    return packed;
  }

  SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
    const int shift = i % 8 * Bits;
    const std::uint32_t others = read_run(block, i / 8) & ~(mask << shift);
    write_run(block, i / 8, others | stored_code(value * inverse_or_zero(block.scale.value())) << shift);
    return block.scale.value() * static_cast<float>(code(block, i));
  }

 private:
  static constexpr std::uint32_t mask = (1U << Bits) - 1;

  SERVE_HOST_DEVICE static std::uint32_t stored_code(float steps) {
    return nearest_code(steps, -zero, zero - 1) + zero;
  }

  SERVE_HOST_DEVICE static int code(const Block& block, int i) {
    return static_cast<int>(read_run(block, i / 8) >> i % 8 * Bits & mask) - zero;
  }

  SERVE_HOST_DEVICE static std::uint32_t read_run(const Block& block, int run) {
    std::uint32_t codes = 0;
    for (int byte = 0; byte < Bits; ++byte) {
      codes |= std::uint32_t{block.runs[run][byte]} << 8 * byte;
    }
    return codes;
  }

  SERVE_HOST_DEVICE static void write_run(Block& block, int run, std::uint32_t codes) {
    for (int byte = 0; byte < Bits; ++byte) {
      block.runs[run][byte] = static_cast<std::uint8_t>(codes >> 8 * byte);
    }
  }
};

}  // namespace serve
