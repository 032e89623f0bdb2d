#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

namespace serve {

/// Weights rounded to 4 bits in groups of 32 with a scale and a zero point: 5 bits, the size of llama.cpp's Q4_1.
/// The 16 codes span a group from its lowest weight to its highest. The zero point is whole, as GPTQ and AWQ have it,
/// so zero is exact.
struct Int4Asym {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = group_size;
    using Block = Affine4Group;

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      float low = 0;
      float high = 0;
      for (int i = 0; i < cols; ++i) {
        low = tile[i] < low ? tile[i] : low;
        high = tile[i] > high ? tile[i] : high;
      }
      Block block{.scale = half_scale((high - low) / 15)};
      const float inverse = inverse_or_zero(block.scale.value());
      // The zero point follows from the range, since the scale may have saturated.
      const int zero = nearest_code(low / (low / 15 - high / 15), 0, 15);
      block.zero = Float16::from(static_cast<float>(zero));
      set_nibbles(block.nibbles, [&](int i) { return zero + nearest_code(tile[i] * inverse, -zero, 15 - zero); });
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const { expand(block, tile); }

    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
      const auto zero = static_cast<int>(block.zero.value());
      set_nibble(block.nibbles, i, zero + nearest_code(value * inverse_or_zero(block.scale.value()), -zero, 15 - zero));
      return block.value(i);
    }
  };

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
