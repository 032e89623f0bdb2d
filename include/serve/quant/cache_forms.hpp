#pragma once
// The packed forms of keys and values, on whose codes tuned attention computes. They are Int8Group, Int4Group,
// Affine4Group and Table4Group of forms.hpp, and the groups here. A codec whose Block is one, with a tile of 32
// channels of a token or 32 tokens of a channel, only chooses the numbers.

#include <cstdint>
#include <type_traits>

#include <serve/quant/lowering.hpp>
#include <serve/quant/rounding.hpp>
#include <serve/quant/small_floats.hpp>

namespace serve {

/// Value i is `low + step * code(i)`, with codes from 0 up.
template <int Bits>
struct RangeGroup {
  static_assert(Bits == 2 || Bits == 4, "A RangeGroup has 2 or 4 bits a code.");
  static constexpr int largest_code = (1 << Bits) - 1;
  static constexpr int in_byte = 8 / Bits;

  Float16 low;
  Float16 step;
  std::uint8_t codes[group_size / in_byte];  ///< From the lowest bits up.

  SERVE_HOST_DEVICE int code(int i) const { return codes[i / in_byte] >> i % in_byte * Bits & largest_code; }
  SERVE_HOST_DEVICE float value(int i) const { return low.value() + step.value() * static_cast<float>(code(i)); }

  /// Gives each of the values the nearest code under `low` and `step`.
  SERVE_HOST_DEVICE void set_codes(const float* values) {
    const float inverse = inverse_or_zero(step.value());
    for (int byte = 0; byte < group_size / in_byte; ++byte) {
      int packed = 0;
      for (int i = 0; i < in_byte; ++i) {
        packed |= nearest_code((values[byte * in_byte + i] - low.value()) * inverse, 0, largest_code) << i * Bits;
      }
      codes[byte] = static_cast<std::uint8_t>(packed);
    }
  }
};

/// Value i is `codes[i]` times the codec's member `float scale`.
struct Float8Group {
  Float8E4M3 codes[group_size];

  SERVE_HOST_DEVICE float value(int i, float scale) const { return scale * codes[i].value(); }
};

/// `Inner`, which has tiles of 32 channels, after a fixed rotation of each tile. `Rotation` has `rotate(float* tile)`
/// and its inverse `unrotate`, and must keep lengths. Tuned attention then turns each query and each output once, and
/// no key or value.
template <class Inner, class Rotation>
struct Rotated {
  static_assert(Inner::rows == 1 && Inner::cols == group_size, "Rotated needs a codec with tiles of 1 x 32.");
  static_assert(
      requires(const Rotation rotation, float* tile) { rotation.rotate(tile), rotation.unrotate(tile); },
      "Expected a public `void rotate(float*) const` and `void unrotate(float*) const`. See docs/quantization.md.");
  static constexpr int rows = 1;
  static constexpr int cols = group_size;
  struct Block {
    typename Inner::Block rotated;
  };

  Inner inner;
  Rotation rotation;

  SERVE_HOST_DEVICE Block encode(const float* tile) const {
    float turned[cols];
    for (int i = 0; i < cols; ++i) {
      turned[i] = tile[i];
    }
    rotation.rotate(turned);
    return {inner.encode(turned)};
  }

  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    inner.decode(block.rotated, tile);
    rotation.unrotate(tile);
  }
};

/// The Walsh-Hadamard rotation of 32 values, after flipping some signs. Without those, an offset that the values share
/// would pile up in one.
struct Hadamard {
  SERVE_HOST_DEVICE static void rotate(float* tile) {
    flip_and_scale(tile);
    transform(tile);
  }

  SERVE_HOST_DEVICE static void unrotate(float* tile) {
    transform(tile);
    flip_and_scale(tile);
  }

 private:
  /// By 1 / sqrt(32).
  SERVE_HOST_DEVICE static void flip_and_scale(float* tile) {
    for (int i = 0; i < group_size; ++i) {
      tile[i] *= (0x6a09e667U >> i & 1) != 0 ? -0.17677669F : 0.17677669F;
    }
  }

  /// With the same pairs in every round, so that the loops vectorise.
  SERVE_HOST_DEVICE static void transform(float* tile) {
    for (int span = 1; span < group_size; span *= 2) {
      float next[group_size];
      for (int i = 0; i < group_size / 2; ++i) {
        next[i] = tile[2 * i] + tile[2 * i + 1];
        next[group_size / 2 + i] = tile[2 * i] - tile[2 * i + 1];
      }
      for (int i = 0; i < group_size; ++i) {
        tile[i] = next[i];
      }
    }
  }
};

namespace detail {

enum class CacheForm { generic, int8, int4, affine4, table4, range2, range4, fp8 };
inline constexpr int cache_form_count = 8;

/// What attention has to know of a codec to do without its `decode`.
struct PackedCache {
  using Turn = void (*)(const void* codec, float* tile);

  CacheForm form = CacheForm::generic;
  float scale = 1;      ///< Of a Float8Group.
  Codebook codebook{};  ///< Of a Table4Group.
  Turn rotate = nullptr;
  Turn unrotate = nullptr;
};

template <class Block>
constexpr CacheForm cache_form_of_block() {
  if (std::is_same_v<Block, Int8Group>) return CacheForm::int8;
  if (std::is_same_v<Block, Int4Group>) return CacheForm::int4;
  if (std::is_same_v<Block, Affine4Group>) return CacheForm::affine4;
  if (std::is_same_v<Block, Table4Group>) return CacheForm::table4;
  if (std::is_same_v<Block, RangeGroup<2>>) return CacheForm::range2;
  if (std::is_same_v<Block, RangeGroup<4>>) return CacheForm::range4;
  return std::is_same_v<Block, Float8Group> ? CacheForm::fp8 : CacheForm::generic;
}

template <class C>
PackedCache packed_cache_of([[maybe_unused]] const C& codec) {
  constexpr bool is_a_line = C::rows * C::cols == group_size && (C::rows == 1 || C::cols == 1);
  constexpr CacheForm form = is_a_line ? cache_form_of_block<typename C::Block>() : CacheForm::generic;
  PackedCache packed{form};
  if constexpr (form == CacheForm::table4) packed.codebook = codebook_of(codec);
  if constexpr (form == CacheForm::fp8) {
    static_assert(requires { float{codec.scale}; }, "A codec of a Float8Group needs a public member `float scale`.");
    packed.scale = codec.scale;
  }
  return packed;
}

template <class Inner, class Rotation>
PackedCache packed_cache_of(const Rotated<Inner, Rotation>& codec) {
  using Outer = Rotated<Inner, Rotation>;
  PackedCache packed = packed_cache_of(codec.inner);
  if (packed.form == CacheForm::generic || packed.rotate != nullptr) return {};
  packed.rotate = [](const void* self, float* tile) { static_cast<const Outer*>(self)->rotation.rotate(tile); };
  packed.unrotate = [](const void* self, float* tile) { static_cast<const Outer*>(self)->rotation.unrotate(tile); };
  return packed;
}

}  // namespace detail
}  // namespace serve
