#pragma once
#include <serve/policy/quant_scope.hpp>
#include <serve/quant/rounding.hpp>

/// 4-bit keys and values, counted from the mean of their 32 channels.
struct CentredKv {
  struct Channels {
    static constexpr int rows = 1;  // One token.
    static constexpr int cols = 32;
    struct Block {
      serve::Float16 mean;
      serve::Float16 step;
      std::uint8_t codes[cols / 2];
    };

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      float mean = 0;
      for (int i = 0; i < cols; ++i)
        mean += tile[i] / cols;
      Block block{.mean = serve::half_scale(mean)};
      float centred[cols];
      for (int i = 0; i < cols; ++i)
        centred[i] = tile[i] - block.mean.value();
      block.step = serve::half_scale(serve::extreme(centred, cols) / -8);
      const float inverse = serve::inverse_or_zero(block.step.value());
      serve::set_nibbles<cols>(block.codes,
                               [&](int i) { return serve::nearest_code(centred[i] * inverse, -8, 7) + 8; });
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      for (int i = 0; i < cols; ++i) {
        tile[i] = block.mean.value() + block.step.value() * static_cast<float>(serve::nibble(block.codes, i) - 8);
      }
    }
  };

  serve::KvScope scope;  // Lets --set choose keys or values, and layers.
  void declare(serve::Parameters& p) { scope.declare(p); }
  void choose(auto& table) const { scope.choose(table, Channels{}); }
};
