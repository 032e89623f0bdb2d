#pragma once
#include <serve/policies/quant/state_int8.hpp>

namespace serve {

/// Recurrent states in 8 bits with error feedback: what rounding drops is kept in 4 bits more. 12.5 bits in all.
/// The idea is from Seide et al., "1-Bit Stochastic Gradient Descent", 2014. Small updates gather in the residual until
/// they move the code. The residual is added back before the next update, not after it, so that it decays with the
/// state; that makes the pair as fine as one 12-bit code, and no finer.
struct StateFeedback {
  struct Column {
    static constexpr int rows = StateInt8::Column::rows;
    static constexpr int cols = 1;
    struct Block {
      StateInt8::Column::Block rounded;
      std::uint8_t residuals[rows / 2];  ///< In sixteenths of a step, plus 8.
    };

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.rounded = {.scale = StateInt8::Column::scale_of(tile)}};
      const float inverse = 16 / block.rounded.scale.value();
      set_nibbles<rows>(block.residuals, [&](int i) {
        const int sixteenths = nearest_code(tile[i] * inverse, -127 * 16, 127 * 16) + 8;
        block.rounded.codes[i] = static_cast<std::int8_t>(sixteenths >> 4);
        return sixteenths & 15;
      });
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      const float sixteenth = block.rounded.scale.value() / 16;
      for (int i = 0; i < rows; ++i) {
        tile[i] = sixteenth * static_cast<float>(16 * block.rounded.codes[i] + nibble(block.residuals, i) - 8);
      }
    }
  };

  StateScope scope;
  void declare(Parameters& p) { scope.declare(p); }

  void choose(auto& table) const { scope.choose(table, Column{}); }
};

}  // namespace serve
