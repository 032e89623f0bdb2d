#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/small_floats.hpp>

namespace serve {

/// FP4 weights with an FP8 scale for each 16, as NVIDIA's Blackwell multiplies them: 4.5 bits.
/// The format has a second scale for each tensor, which brings the first into FP8's range. A codec sees only its tile,
/// so here that one is a parameter. The default serves every group whose largest weight is between 0.0007 and 21.
struct Nvfp4 {
  static constexpr float usual_tensor_scale = 0x1p-7F;

  struct Weights {
    static constexpr int rows = 1;
    static constexpr int cols = group_size;  // Two of the format's groups, which make one packed group.
    static constexpr int half = cols / 2;
    static constexpr CodecCost cost{.native = NativeFormat::fp4};
    struct Block {
      Float8E4M3 scales[2];
      std::uint8_t nibbles[cols / 2];
    };

    float tensor_scale = usual_tensor_scale;
    Codebook codebook = fp4_codebook(tensor_scale);

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      Block block{};
      for (int first = 0; first < cols; first += half) {
        const float largest = fabsf(extreme(tile + first, half));
        block.scales[first / half] = Float8E4M3::from(largest / Float4E2M1::largest / tensor_scale);
        const float inverse = inverse_or_zero(block.scales[first / half].value() * tensor_scale);
        const auto code = [&](int i) { return Float4E2M1::from(tile[first + i] * inverse).bits; };
        set_nibbles<half>(block.nibbles + first / 2, code);
      }
      return block;
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      for (int i = 0; i < cols; ++i) {
        tile[i] = block.scales[i / half].value() * codebook.entries[nibble(block.nibbles, i)];
      }
    }

    SERVE_HOST_DEVICE SplitTable4Group lower(const Block& block, int /*group*/) const {
      SplitTable4Group packed{{Float16::from(block.scales[0].value()), Float16::from(block.scales[1].value())}};
      memcpy(packed.nibbles, block.nibbles, sizeof packed.nibbles);
      return packed;
    }

    SERVE_HOST_DEVICE float set_nearest(Block& block, int i, float value) const {
      const float scale = block.scales[i / half].value();
      const int code = Float4E2M1::from(value * inverse_or_zero(scale * tensor_scale)).bits;
      set_nibble(block.nibbles, i, code);
      return scale * codebook.entries[code];
    }
  };

  float tensor_scale = usual_tensor_scale;
  void declare(Parameters& p) {
    p.add("tensor-scale", tensor_scale, "the second scale; weights up to 2688 times it are kept").between(1e-9, 1e3);
  }

  void choose(auto& table) const {
    table.set_weights(Weights{.tensor_scale = tensor_scale});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
