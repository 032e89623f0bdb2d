#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/small_floats.hpp>

namespace serve {

/// FP4 weights with a power-of-two scale for each 32: 4.25 bits.
/// Open Compute Project, "Microscaling Formats (MX) Specification", 1.0. The scale is held to 2^-24 ... 2^15, so that
/// the packed form's 16 bits are exact.
struct Mxfp4 {
  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = group_size;
    static constexpr CodecCost cost{.native = NativeFormat::fp4};
    struct Block {
      Float8E8M0 scale;
      std::uint8_t nibbles[cols / 2];
    };

    Codebook codebook = fp4_codebook();

    /// The largest weight lands in [4, 8), and so may be cut down to 6.
    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{.scale = Float8E8M0::floor(clamped(fabsf(extreme(tile, cols)) / 4, 0x1p-24F, 0x1p15F))};
      const float inverse = 1 / block.scale.value();
      set_nibbles(block.nibbles, [&](int i) { return Float4E2M1::from(tile[i] * inverse).bits; });
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      for (int i = 0; i < cols; ++i) {
        tile[i] = block.scale.value() * codebook.entries[nibble(block.nibbles, i)];
      }
    }

    SERVE_HOST_DEVICE Table4Group lower(const Block& block, int /*group*/) const {
      Table4Group packed{.scale = Float16::from(block.scale.value())};
      memcpy(packed.nibbles, block.nibbles, sizeof packed.nibbles);
      return packed;
    }

    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
      const Float4E2M1 code = Float4E2M1::from(value / block.scale.value());
      set_nibble(block.nibbles, i, code.bits);
      return block.scale.value() * code.value();
    }
  };

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
