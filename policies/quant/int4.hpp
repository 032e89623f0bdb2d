#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

namespace serve {

/// Weights rounded to 4 bits in groups of 32 with a 16-bit scale: 4.5 bits, the size of llama.cpp's Q4_0.
/// The scale is signed, so that the weight farthest from zero lands on -8 and all 16 codes are of use.
/// DeltaNet's two small rate projections stay in bf16, as in published quantized checkpoints.
struct Int4 {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = group_size;
    using Block = Int4Group;

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.scale = half_scale(extreme(tile, cols) / -8)};
      const float inverse = inverse_or_zero(block.scale.value());
      const auto code = [&](int i) { return nearest_code(tile[i] * inverse, -8, 7); };
      for (int pair = 0; pair < cols / 2; ++pair) {
        block.set_pair(pair, code(2 * pair), code(2 * pair + 1));
      }
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const { expand(block, tile); }

    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
      set_nibble(block.nibbles, i, nearest_code(value * inverse_or_zero(block.scale.value()), -8, 7) + 8);
      return block.value(i);
    }
  };

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
