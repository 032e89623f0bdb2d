#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

namespace serve {

/// NormalFloat: 16 quantiles of the normal distribution, times the largest magnitude of each 64 weights: 4.25 bits.
/// Dettmers et al., "QLoRA", NeurIPS 2023. That magnitude is kept in 16 bits, where the paper has 32, or 8 and a
/// second scale; for a bf16 checkpoint that loses nothing.
struct Nf4 {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = 64;
    struct Block {
      Float16 scale;
      std::uint8_t nibbles[cols / 2];
    };

    Codebook codebook{{-1.0F, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                       0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1.0F}};

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.scale = half_scale(fabsf(extreme(tile, cols)))};
      const float inverse = inverse_or_zero(block.scale.value());
      set_nibbles<cols>(block.nibbles, [&](int i) { return nearest_code(tile[i] * inverse, codebook); });
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      for (int i = 0; i < cols; ++i) {
        tile[i] = block.scale.value() * codebook.entries[nibble(block.nibbles, i)];
      }
    }

    SERVE_HOST_DEVICE Table4Group lower(const Block& block, int group) const {
      Table4Group packed{.scale = block.scale};
      memcpy(packed.nibbles, block.nibbles + group * sizeof packed.nibbles, sizeof packed.nibbles);
      return packed;
    }

    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
      const int code = nearest_code(value * inverse_or_zero(block.scale.value()), codebook);
      set_nibble(block.nibbles, i, code);
      return block.scale.value() * codebook.entries[code];
    }
  };

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
