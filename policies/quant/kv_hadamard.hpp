#pragma once
#include <serve/policies/quant/int4.hpp>
#include <serve/policy/quant_scope.hpp>

namespace serve {

/// Keys and values as in kv-int4, after a rotation that spreads a large channel over its 32 neighbours: 4.5 bits.
/// Ashkboos et al., "QuaRot: Outlier-Free 4-Bit Inference in Rotated LLMs", 2024. The paper rotates whole heads, and
/// the queries to match. Here the rotation stays within a tile and `decode` undoes it, so no kernel knows of it.
struct KvHadamard {
  struct Channels {
    static constexpr int rows = 1;
    static constexpr int cols = group_size;
    struct Block {
      Int4Group rotated;  // Wrapped, since a bare Int4Group would tell kernels that they can read it themselves.
    };

    SERVE_HOST_DEVICE Block encode(const float* tile) const {
      float rotated[cols];
      for (int i = 0; i < cols; ++i) {
        rotated[i] = tile[i] * factor(i);
      }
      transform(rotated);
      return {Int4::Weights{}.encode(rotated)};
    }

    SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
      expand(block.rotated, tile);
      transform(tile);
      for (int i = 0; i < cols; ++i) {
        tile[i] *= factor(i);
      }
    }

   private:
    /// 1 / sqrt(32), with arbitrary signs, without which an offset that the channels share would pile up in one.
    SERVE_HOST_DEVICE static float factor(int i) { return (0x6a09e667U >> i & 1) != 0 ? -0.17677669F : 0.17677669F; }

    /// The fast Walsh-Hadamard transform, with the same pairs in every round so that the loops vectorise.
    SERVE_HOST_DEVICE static void transform(float* values) {
      for (int span = 1; span < cols; span *= 2) {
        float next[cols];
        for (int i = 0; i < cols / 2; ++i) {
          next[i] = values[2 * i] + values[2 * i + 1];
          next[cols / 2 + i] = values[2 * i] - values[2 * i + 1];
        }
        for (int i = 0; i < cols; ++i) {
          values[i] = next[i];
        }
      }
    }
  };

  KvScope scope;
  void declare(Parameters& p) { scope.declare(p); }

  void choose(auto& table) const { scope.choose(table, Channels{}); }
};

}  // namespace serve
