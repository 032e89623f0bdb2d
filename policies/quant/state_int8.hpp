#pragma once
#include <serve/policy/quant_scope.hpp>
#include <serve/quant/rounding.hpp>

namespace serve {

/// Recurrent states in 8 bits, rounded at random, with a 16-bit scale for each 32 of a column: 8.5 bits.
/// Rounding to nearest drops every update below half a step, token after token. Rounding up with the probability of
/// the fraction keeps them on average (Gupta et al., "Deep Learning with Limited Numerical Precision", 2015).
struct StateInt8 {
  enum class Rounding { stochastic, nearest };

  struct Column {
    static constexpr int rows = 32;
    static constexpr int cols = 1;
    struct Block {
      BFloat16 scale;
      std::int8_t codes[rows];
    };

    Rounding rounding = Rounding::stochastic;

    /// In bf16, since states get too small for fp16; and rounded up, since a clipped value would shrink at every token.
    SERVE_HOST_DEVICE static BFloat16 scale_of(const float* tile) {
      const float least = clamped(fabsf(extreme(tile, rows)) / 127, 0x1p-100F, 0x1p120F);
      BFloat16 scale = BFloat16::from(least);
      if (scale.value() < least) ++scale.bits;
      return scale;
    }

    SERVE_HOST_DEVICE Block encode(const float* tile, Site site) const {
      Block block{.scale = scale_of(tile)};
      const float inverse = 1 / block.scale.value();
      for (int i = 0; i < rows; ++i) {
        const float dither = rounding == Rounding::stochastic ? site.noise(i) - 0.5F : 0;
        block.codes[i] = static_cast<std::int8_t>(nearest_code(tile[i] * inverse + dither, -127, 127));
      }
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      for (int i = 0; i < rows; ++i) {
        tile[i] = block.scale.value() * static_cast<float>(block.codes[i]);
      }
    }
  };

  Column column;
  StateScope scope;
  void declare(Parameters& p) {
    scope.declare(p);
    p.add("rounding", column.rounding, {"stochastic", "nearest"}, "nearest is plain int8, for comparison");
  }

  void choose(auto& table) const { scope.choose(table, column); }
};

}  // namespace serve
