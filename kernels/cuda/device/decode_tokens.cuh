#pragma once
// Cached keys and values in fp32, for the policies that read them. None of those runs under a KvWindow, so no tile
// spans tokens.

#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/device/blocks.cuh"

namespace serve::detail::gpu {

/// Into how many parts decode_part() cuts a token.
template <Codec C>
SERVE_HOST_DEVICE int token_parts(bool plain, int size) {
  return plain ? size : parts_of(size, C::cols);
}

template <Codec C>
__device__ void decode_part(const C& codec, bool plain, const std::byte* token, int part, int size, float* row) {
  if (plain) {
    row[part] = reinterpret_cast<const BFloat16*>(token)[part].value();
    return;
  }
  float values[C::cols];
  codec.decode(load_block(blocks_at<C>(token)[part]), values);
#pragma unroll
  for (int i = 0; i < C::cols; ++i) {
    if (part * C::cols + i < size) row[part * C::cols + i] = values[i];
  }
}

/// A thread for each part.
template <Codec C>
__global__ void decode_packed_tokens(PackedTokens tokens, const __grid_constant__ C codec) {
  follow_earlier_kernels();
  const Floats& rows = tokens.decoded;
  const int parts = token_parts<C>(tokens.format.plain, rows.width);
  const int index = block_column() * block_threads() + thread_index();
  if (index / parts >= rows.height) return;
  const std::byte* token = tokens.data + Bytes{index / parts} * tokens.format.band_bytes;
  decode_part(codec, tokens.format.plain, token, index % parts, rows.width, rows[index / parts]);
}

template <Codec C>
void decode_tokens([[maybe_unused]] Stream& stream, [[maybe_unused]] const PackedTokens& tokens,
                   [[maybe_unused]] const void* codec) {
  if constexpr (C::rows == 1) {
    constexpr int threads = 256;
    const int parts = tokens.decoded.height * token_parts<C>(tokens.format.plain, tokens.decoded.width);
    launch(stream, {parts_of(parts, threads), 1, threads}, decode_packed_tokens<C>, tokens, codec_at<C>(codec));
  }
}

}  // namespace serve::detail::gpu
