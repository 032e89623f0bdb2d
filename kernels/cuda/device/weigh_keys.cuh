#pragma once
// The weight that a task's queries give each key, for a Watch. Attention itself never has it, since a weight is known
// only once its query has seen every key. So this goes over the keys twice: for the totals, and then for the weights.

#include <serve/core/batch.hpp>

#include "kernels/cuda/device/attention.cuh"

namespace serve::detail::gpu {

/// Adds a tile's weights, each times the factor of its side, over the warp's 16 queries. That stays below 2^32.
__device__ inline void add_to_sums(const RunningWeights::Scores& weights, const float (&factors)[2], int keys,
                                   unsigned long long* sums) {
#pragma unroll
  for (int i = 0; i < 8 * RunningWeights::score_tiles; ++i) {
    if (SumTile::side(i) == 1) continue;
    const SumTile& tile = weights[i / 8];
    auto sum = static_cast<unsigned>(rintf(tile[i % 8] * factors[0])) +
               static_cast<unsigned>(rintf(tile[i % 8 + 2] * factors[1]));
#pragma unroll
    for (int distance = 4; distance < warp_size; distance *= 2) {
      sum += __shfl_xor_sync(all_lanes, sum, distance);
    }
    const int key = i / 8 * tile_size + SumTile::column(i % 8);
    if (lane_index() < 4 && key < keys) atomicAdd(sums + key, sum);
  }
}

/// A block has one task and one KV head. Shared memory leaves room for few blocks, so it may have all the registers.
template <Codec KeyCodec, Codec ValueCodec>
__global__ void __launch_bounds__(attention_threads, 1)
    weigh_tasks(const __grid_constant__ Attention attention, const __grid_constant__ KeyCodec key_codec,
                const __grid_constant__ ValueCodec value_codec) {
  follow_earlier_kernels();
  const WeighingTask& weighing = attention.step->weighing_tasks[block_row()];
  const AttentionTask& task = weighing.task;
  unsigned long long* sums =
      weighing.sums + std::int64_t{attention.first_layer_head + block_column()} * weighing.head_stride;
  const KeyRange keys(attention, task);
  RunningWeights running(attention, keys);
  auto& tiles = shared_memory<AttentionTiles<largest_head>>();
  const bool has_queries = fetch_queries(attention, task, tiles);

  float factors[2] = {};
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    KeyFetcher<largest_head>(attention, task, keys)
        .for_each_tile(tiles, key_codec, value_codec, [&](int buffer, int first_key) {
          if (!has_queries) return;
          RunningWeights::Scores weights;
          float fading[2];
          running.weigh(tiles, buffer, first_key, weights, fading);
          if (pass == 1) add_to_sums(weights, factors, keys.end - first_key, sums + first_key);
        });
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float total = running.total(side);
      const bool is_padding = place_of_query(attention, RunningWeights::query(side)).row >= task.rows;
      factors[side] = is_padding ? 0 : Watch::full_weight / total;
    }
  }
}

template <Codec KeyCodec, Codec ValueCodec>
void weigh_keys(Stream& stream, const Attention& attention, const StepSizes& sizes, const void* key_codec,
                const void* value_codec) {
  const Grid grid{attention.kv_heads, sizes.weighing_tasks, attention_threads, sizeof(AttentionTiles<largest_head>)};
  launch(stream, grid, weigh_tasks<KeyCodec, ValueCodec>, attention, codec_at<KeyCodec>(key_codec),
         codec_at<ValueCodec>(value_codec));
}

}  // namespace serve::detail::gpu
