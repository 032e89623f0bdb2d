#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

/// 4-bit weights whose levels follow a power law, so they are dense near zero, where most weights are.
struct Power4 {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = serve::group_size;
    using Block = serve::Table4Group;  // A packed form, so the tuned kernels run it.
    serve::Codebook codebook{};

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.scale = serve::half_scale(-serve::extreme(tile, cols))};
      const float inverse = serve::inverse_or_zero(block.scale.value());
      serve::set_nibbles(block.nibbles, [&](int i) { return serve::nearest_code(tile[i] * inverse, codebook); });
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const { serve::expand(block, codebook, tile); }
    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {  // Only gptq needs this.
      const float inverse = serve::inverse_or_zero(block.scale.value());
      serve::set_nibble(block.nibbles, i, serve::nearest_code(value * inverse, codebook));
      return block.value(i, codebook);
    }
  };

  float power = 1.25F;
  void declare(serve::Parameters& p) { p.add("power", power, "1 spaces the levels evenly").between(0.5, 3); }

  void choose(auto& table) const {
    Weights weights;
    for (int code = 0; code < 16; ++code) {
      const float even = static_cast<float>(code - 8) / 8;
      weights.codebook.entries[code] = std::copysign(std::pow(std::abs(even), power), even);
    }
    table.set_weights(weights);
  }
};
