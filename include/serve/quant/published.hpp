#pragma once
// The codecs that hold a published checkpoint's matrices where no packed form would be exact, because the scales need
// more than 16 bits or the codes are not integers. The checkpoint's reader fills their blocks, and does not `encode`.

#include <cstdint>

#include <serve/quant/rounding.hpp>
#include <serve/quant/small_floats.hpp>

namespace serve::detail {

/// 9 bits a weight.
struct PublishedFp8 {
  static constexpr int rows = 1;
  static constexpr int cols = group_size;
  struct Block {
    float scale;
    Float8E4M3 codes[cols];
  };

  SERVE_HOST_DEVICE Block encode(const float* tile) const {
    Block block{.scale = fabsf(extreme(tile, cols)) / Float8E4M3::largest};
    for (int i = 0; i < cols; ++i) {
      block.codes[i] = Float8E4M3::from(block.scale == 0 ? 0 : tile[i] / block.scale);
    }
    return block;
  }

  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    for (int i = 0; i < cols; ++i) {
      tile[i] = block.scale * block.codes[i].value();
    }
  }
};

/// 10 bits a weight.
struct PublishedIntegers {
  static constexpr int rows = 1;
  static constexpr int cols = group_size;
  struct Block {
    float scale;
    std::int32_t zero;
    std::uint8_t codes[cols];
  };

  SERVE_HOST_DEVICE Block encode(const float* tile) const {
    Block block{.scale = fabsf(extreme(tile, cols)) / 127, .zero = 128};
    for (int i = 0; i < cols; ++i) {
      const int steps = nearest_code(block.scale == 0 ? 0 : tile[i] / block.scale, -127, 127);
      block.codes[i] = static_cast<std::uint8_t>(block.zero + steps);
    }
    return block;
  }

  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    for (int i = 0; i < cols; ++i) {
      tile[i] = block.scale * static_cast<float>(block.codes[i] - block.zero);
    }
  }
};

/// Passes each to a table as a scheme's `choose` would, for a back end that compiles codecs for its device. Every other
/// matrix of a checkpoint comes in a packed form.
void choose_published(auto& table) {
  table.set_weights(PublishedFp8{});
  table.set_weights(PublishedIntegers{});
}

}  // namespace serve::detail
