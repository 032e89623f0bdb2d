#pragma once
// A scheme as a user would write it, whose codecs have nothing but `encode` and `decode`.

#include <serve/policy/quant.hpp>
#include <serve/quant/rounding.hpp>

/// 12 bits a value. It is as awkward as a codec can be: blocks of odd length, rounding that depends on the site, and a
/// block of zero bytes that does not stand for zeros.
template <int Rows, int Cols>
struct Dithered12 {
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  struct Block {
    std::uint8_t exponent;
    std::uint8_t codes[rows * cols][2];
  };

  float dither = 0.9F;

  SERVE_HOST_DEVICE Block encode(const float* tile, serve::Site site) const {
    int exponent = 0;
    frexpf(serve::clamped(fabsf(serve::extreme(tile, rows * cols)), 1e-20F, 1e20F), &exponent);
    Block block{.exponent = static_cast<std::uint8_t>(exponent + 128)};
    for (int i = 0; i < rows * cols; ++i) {
      const float steps = ldexpf(tile[i], 11 - exponent) + dither * (site.noise(i) - 0.5F);
      const int code = 2048 + serve::nearest_code(steps, -2048, 2048);
      block.codes[i][0] = static_cast<std::uint8_t>(code / 256);
      block.codes[i][1] = static_cast<std::uint8_t>(code % 256);
    }
    return block;
  }

  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    for (int i = 0; i < rows * cols; ++i) {
      tile[i] = ldexpf(static_cast<float>(block.codes[i][0] * 256 + block.codes[i][1] - 2048), block.exponent - 139);
    }
  }
};

struct FreeForm {
  void choose(auto& table) const {
    table.set_weights(Dithered12<3, 7>{});
    table.set_weights(serve::Role::mlp_up, Dithered12<1, 8>{});
    table.set_weights(serve::Role::attention_key, serve::Bf16Codec{});
    table.set_keys_and_values(Dithered12<1, 7>{}, Dithered12<1, 8>{});
    table.set_state(Dithered12<4, 1>{});
    table.set_saved_state(Dithered12<3, 7>{});
  }
};
