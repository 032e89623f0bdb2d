#pragma once
// Calling a user's codec on the device.

#include <bit>
#include <numeric>
#include <tuple>

#include <serve/quant/codec.hpp>

#include "kernels/cuda/device/warp.cuh"

namespace serve::detail::gpu {

/// Apart from encode_band, since nvcc would hold a function for both sides against a codec that is host code only.
template <Codec C>
__device__ typename C::Block encode_tile(const C& codec, const float* tile, [[maybe_unused]] const Site& site) {
  if constexpr (requires { codec.encode(tile, site); }) {
    return codec.encode(tile, site);
  } else {
    return codec.encode(tile);
  }
}

/// Rows of blocks start on 16 bytes or after whole blocks, so a block is always aligned.
template <Codec C>
__device__ typename C::Block* blocks_at(const std::byte* data) {
  static_assert(alignof(typename C::Block) <= 16, "On cuda, a codec's Block may be aligned to 16 bytes at most.");
  return reinterpret_cast<typename C::Block*>(const_cast<std::byte*>(data));
}

/// A block as the widest words that its size allows, whatever its members are. That is its alignment in an array.
template <class Block>
struct Words {
  static constexpr int width = std::gcd(sizeof(Block), sizeof(uint4));
  using Word = std::tuple_element_t<std::countr_zero(unsigned{width}),
                                    std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, uint2, uint4>>;
  Word words[sizeof(Block) / width];
};

template <class Block>
__device__ Block load_block(const Block& stored) {
  Words<Block> words;
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(Block)) / Words<Block>::width; ++i) {
    words.words[i] = as<Words<Block>>(&stored).words[i];
  }
  return bits_as<Block>(words);
}

template <class Block>
__device__ void store_block(const Block& block, Block& stored) {
  const auto words = bits_as<Words<Block>>(block);
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(Block)) / Words<Block>::width; ++i) {
    as<Words<Block>>(&stored).words[i] = words.words[i];
  }
}

/// From AnyCodec::object().
template <Codec C>
const C& codec_at(const void* object) {
  return *static_cast<const C*>(object);
}

}  // namespace serve::detail::gpu
