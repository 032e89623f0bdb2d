#pragma once
// The kernels around a sparse read's own code. That is written for one thread, so it works in shared memory.

#include <algorithm>

#include "kernels/cuda/device/decode_tokens.cuh"
#include "kernels/cuda/sparse_kernels.hpp"

namespace serve::detail::gpu {

inline constexpr int sparse_threads = 256;

/// A block for each KV head and filled page, and a thread for each of its tiles.
template <Codec C>
__global__ void unpack_filled_keys(const __grid_constant__ Attention attention, const __grid_constant__ C codec) {
  follow_earlier_kernels();
  if (block_row() >= attention.step->filled_pages.size) return;
  const int size = attention.head_size;
  const bool plain = attention.cache.keys.plain;
  const int tiles = token_parts<C>(plain, size);
  float* keys = attention.filled_keys_of(block_row(), block_column());
  for (int tile = thread_index(); tile < attention.cache.block_size * tiles; tile += block_threads()) {
    const int token = tile / tiles;
    const std::byte* key =
        attention.cache.at(attention.cache.keys, attention.step->filled_pages[block_row()], block_column(), token);
    decode_part(codec, plain, key, tile % tiles, size, keys + token * size);
  }
}

/// Keys whose tiles span tokens come with a KvWindow, under which there are no sparse reads.
template <Codec C>
void unpack_filled([[maybe_unused]] Stream& stream, [[maybe_unused]] const Attention& attention,
                   [[maybe_unused]] const StepSizes& sizes, [[maybe_unused]] const void* key_codec,
                   const void* /*value_codec*/) {
  if constexpr (C::rows == 1) {
    launch(stream, {attention.kv_heads, sizes.filled_pages, sparse_threads}, unpack_filled_keys<C>, attention,
           codec_at<C>(key_codec));
  }
}

template <class Policy>
__global__ void summarise_pages(const __grid_constant__ SparseLayer layer, const __grid_constant__ Policy policy) {
  follow_earlier_kernels();
  const Attention& attention = layer.attention;
  if (block_row() >= attention.step->filled_pages.size) return;
  const int key_values = attention.cache.block_size * attention.head_size;
  const float* unpacked = attention.filled_keys_of(block_row(), block_column());
  float* keys = &shared_memory<float>();
  float* summary = keys + key_values;
  for (int i = thread_index(); i < key_values + layer.summary_values; i += block_threads()) {
    keys[i] = i < key_values ? unpacked[i] : 0;
  }
  __syncthreads();
  if (thread_index() == 0) policy.summarise({keys, attention.cache.block_size, attention.head_size}, summary);
  __syncthreads();
  BFloat16* stored = layer.summary(attention.step->filled_pages[block_row()], block_column());
  for (int i = thread_index(); i < layer.summary_values; i += block_threads()) {
    stored[i] = narrow(summary[i]);
  }
}

/// By a warp, for the `group` query heads of a KV head.
__device__ inline float page_score(const SparseLayer& layer, const BFloat16* summary, const float* probes, int group) {
  float pooled = 0;
  for (int member = 0; member < group; ++member, probes += layer.summary_values) {
    float sum = 0;
    for (int i = 2 * lane_index(); i < layer.summary_values; i += 2 * warp_size) {
      const std::uint32_t pair = as<std::uint32_t>(summary + i);
      sum = fmaf(second_of(pair), probes[i + 1], fmaf(first_of(pair), probes[i], sum));
    }
    sum = lane_sum(sum);
    pooled = member == 0 ? sum : layer.pools_by_sum ? pooled + sum : pooled < sum ? sum : pooled;
  }
  return pooled;
}

/// A row of blocks for each sparse row. Those of one KV head share out its pages.
template <class Policy>
__global__ void score_pages(const __grid_constant__ SparseLayer layer, const __grid_constant__ Policy policy) {
  follow_earlier_kernels();
  const Attention& attention = layer.attention;
  if (block_row() >= attention.step->sparse_rows.size) return;
  const SparseRow row = attention.step->sparse_rows[block_row()];
  const int head = block_column() % attention.kv_heads;
  const int first = block_column() / attention.kv_heads * block_warps();
  if (first >= row.scored_pages) return;

  const int size = attention.head_size;
  const int group = attention.query_heads / attention.kv_heads;
  float* queries = &shared_memory<float>();
  float* probes = queries + group * size;
  const float factor = rsqrtf(static_cast<float>(size));
  for (int i = thread_index(); i < group * (size + layer.summary_values); i += block_threads()) {
    queries[i] = i < group * size ? attention.query(row.row, head * group + i / size)[i % size].value() * factor : 0;
  }
  __syncthreads();
  if (const int member = thread_index(); member < group) {
    policy.probe(queries + member * size, size, probes + member * layer.summary_values);
  }
  __syncthreads();

  const int stride = static_cast<int>(gridDim.x) / attention.kv_heads * block_warps();
  for (int page = first + warp_index(); page < row.scored_pages; page += stride) {
    const float score =
        page_score(layer, layer.summary(attention.step->pages[row.first_page + page], head), probes, group);
    if (lane_index() == 0) attention.step->scores_of(row, head)[page] = score;
  }
}

template <class Policy>
SparseKernels sparse_kernels() {
  return {[](Stream& stream, const SparseLayer& layer, const StepSizes& sizes, const void* policy) {
            launch(stream, {layer.attention.kv_heads, sizes.filled_pages, sparse_threads, layer.summarising_bytes()},
                   summarise_pages<Policy>, layer, *static_cast<const Policy*>(policy));
          },
          [](Stream& stream, const SparseLayer& layer, const StepSizes& sizes, const void* policy) {
            const int heads = layer.attention.kv_heads;
            const int sharing = parts_of(2 * device().multiprocessors, heads * std::max(sizes.sparse_rows, 1));
            launch(stream, {sharing * heads, sizes.sparse_rows, sparse_threads, layer.scoring_bytes()},
                   score_pages<Policy>, layer, *static_cast<const Policy*>(policy));
          }};
}

}  // namespace serve::detail::gpu
