#pragma once
#include <serve/policy/quant_scope.hpp>
#include <serve/quant/cache_forms.hpp>

/// 4-bit codes of keys and values, counted from the mean of their 32 channels: 5 bits a value with the scales.
struct CentredKv {
  struct Channels {
    static constexpr int rows = 1;  // One token.
    static constexpr int cols = 32;
    using Block = serve::RangeGroup<4>;  // A packed form, so attention computes on its codes.

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      float mean = 0;
      for (int i = 0; i < cols; ++i) {
        mean += tile[i] / cols;
      }
      float centred[cols];
      for (int i = 0; i < cols; ++i) {
        centred[i] = tile[i] - mean;
      }
      const float farthest = serve::extreme(centred, cols);  // It gets code 0, and the mean code 8.
      Block block{.low = serve::half_scale(mean + farthest), .step = serve::half_scale(farthest / -8)};
      block.set_codes(tile);
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const { serve::expand(block, tile); }
  };

  serve::KvScope scope;  // Lets --set choose keys or values, and layers.
  void declare(serve::Parameters& p) { scope.declare(p); }
  void choose(auto& table) const { scope.choose(table, Channels{}); }
};
