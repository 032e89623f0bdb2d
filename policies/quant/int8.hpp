#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

namespace serve {

/// Weights rounded to 8 bits in groups of 32 with a 16-bit scale: 8.5 bits, the size of llama.cpp's Q8_0.
/// DeltaNet's two small rate projections stay in bf16, as in published quantized checkpoints.
struct Int8 {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = group_size;
    using Block = Int8Group;

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.scale = half_scale(fabsf(extreme(tile, cols)) / 127)};
      const float inverse = inverse_or_zero(block.scale.value());
      for (int i = 0; i < cols; ++i) {
        block.codes[i] = static_cast<std::int8_t>(nearest_code(tile[i] * inverse, -127, 127));
      }
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const { expand(block, tile); }

    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
      block.codes[i] = static_cast<std::int8_t>(nearest_code(value * inverse_or_zero(block.scale.value()), -127, 127));
      return block.value(i);
    }
  };

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
