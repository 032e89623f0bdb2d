#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

/// Weights of five levels, three to a byte in base 5, with a scale for each 24: 3.33 bits.
struct FiveLevels {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = 24;
    struct Block {  // No packed form, so a generic kernel calls `decode`.
      serve::Float16 scale;
      std::uint8_t triples[cols / 3];
    };

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.scale = serve::half_scale(serve::extreme(tile, cols) / 2.4F)};
      const float inverse = serve::inverse_or_zero(block.scale.value());
      for (int i = 0; i < cols; ++i) {
        const int digit = serve::nearest_code(tile[i] * inverse, -2, 2) + 2;
        block.triples[i / 3] = static_cast<std::uint8_t>(5 * block.triples[i / 3] + digit);
      }
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      const float scale = block.scale.value();
      for (int i = 0; i < cols; i += 3) {
        const int triple = block.triples[i / 3];
        const int digits[] = {triple / 25, triple / 5 % 5, triple % 5};
        for (int j = 0; j < 3; ++j) {
          tile[i + j] = scale * static_cast<float>(digits[j] - 2);
        }
      }
    }
  };

  void choose(auto& table) const { table.set_weights(Weights{}); }
};
