#pragma once
// Paged attention with a running softmax (Dao et al., FlashAttention, 2022), on tensor cores.
//
// A block has one task and one KV head. Its queries are the task's rows times the query heads that share that KV head,
// so they are all served from one read of the keys and values. In prefill each warp has 16 of them. In decoding one
// warp has them all and the others only fetch; the host then splits the context among tasks to fill the device.

#include "kernels/cuda/device/key_fetcher.cuh"

namespace serve::detail::gpu {

/// A query's row within its task, and its head.
struct QueryPlace {
  int row;
  int head;
};

__device__ inline QueryPlace place_of_query(const Attention& attention, int query) {
  const int group = attention.query_heads / attention.kv_heads;
  return {query / group, block_column() * group + query % group};
}

/// What a pair of a head's results is multiplied by. Load them all before any write, which a load could not pass.
__device__ inline float2 output_gates(const Attention& attention, int row, int head, int i) {
  if (!attention.gated) return {1, 1};
  const std::uint32_t gates = as<std::uint32_t>(attention.query(row, head) + attention.head_size + i);
  return {sigmoid(first_of(gates)), sigmoid(second_of(gates))};
}

__device__ inline void write_output(const Attention& attention, int row, int head, int i, float first, float second) {
  as<std::uint32_t>(attention.output[row] + head * attention.head_size + i) = pair_of(first, second);
}

/// Starts the copies of a task's queries, and says whether this warp has any of them.
template <int Width>
__device__ bool fetch_queries(const Attention& attention, const AttentionTask& task, AttentionTiles<Width>& tiles) {
  const int queries = task.rows * attention.query_heads / attention.kv_heads;
  for (int query = thread_index() / row_fetchers; query < padded(queries, tile_size); query += rows_fetched) {
    const QueryPlace place = place_of_query(attention, min(query, queries - 1));
    fetch_plain<Width>(attention.query(task.first_row + place.row, place.head), attention.head_size,
                       tiles.queries[query]);
  }
  return tile_size * warp_index() < queries;
}

/// The 16 queries of a warp, and the weights that they have given so far. A lane follows two of them, its sides.
class RunningWeights {
 public:
  static constexpr int score_tiles = key_tile / tile_size;
  using Scores = SumTile[score_tiles];

  __device__ RunningWeights(const Attention& attention, const KeyRange& keys)
      : scale_(log2_e * rsqrtf(static_cast<float>(attention.head_size))) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      last_key_[side] = keys.last_for(place_of_query(attention, query(side)).row);
    }
  }

  __device__ static int query(int side) { return tile_size * warp_index() + SumTile::row(2 * side); }
  __device__ float largest(int side) const { return largest_[side]; }
  /// By the whole warp.
  __device__ float total(int side) const { return lane_sum<4>(totals_[side]); }

  /// Gives a tile's weights relative to the largest score so far, and by how much earlier ones fade.
  template <int Width>
  __device__ void weigh(const AttentionTiles<Width>& tiles, int buffer, int first_key, Scores& scores,
                        float (&fading)[2]) {
#pragma unroll
    for (int column = 0; column < Width; column += tile_size) {
      const LeftTile queries = left_tile(tiles.queries + tile_size * warp_index(), column);
#pragma unroll
      for (int tile = 0; tile < score_tiles; ++tile) {
        scores[tile].add_product(queries, transposed_right_tile(tiles.keys[buffer] + tile_size * tile, column));
      }
    }
    float largest[2] = {largest_[0], largest_[1]};
#pragma unroll
    for (int i = 0; i < 8 * score_tiles; ++i) {
      float& score = scores[i / 8][i % 8];
      const int key = first_key + i / 8 * tile_size + SumTile::column(i % 8);
      score = key <= last_key_[SumTile::side(i)] ? score * scale_ : -INFINITY;
      largest[SumTile::side(i)] = fmaxf(largest[SumTile::side(i)], score);
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      largest[side] = lane_max<4>(largest[side]);
      fading[side] = fast_exp2(largest_[side] - largest[side]);
      largest_[side] = largest[side];
      totals_[side] *= fading[side];
    }
#pragma unroll
    for (int i = 0; i < 8 * score_tiles; ++i) {
      float& score = scores[i / 8][i % 8];
      score = fast_exp2(score - largest[SumTile::side(i)]);
      totals_[SumTile::side(i)] += score;
    }
  }

 private:
  /// Below any score, but finite, so that a query that has seen no key yet makes no NaN.
  static constexpr float lowest = -1e30F;

  float scale_;
  int last_key_[2] = {};
  float largest_[2] = {lowest, lowest};
  float totals_[2] = {};  ///< The lane's share of each sum of weights.
};

/// The values that those queries have gathered so far.
template <int Width>
class RunningSoftmax {
 public:
  __device__ RunningSoftmax(const Attention& attention, const KeyRange& keys) : weights_(attention, keys) {}

  /// A tile that a query cannot see leaves its sums as they are, bit for bit.
  __device__ void add_tile(const AttentionTiles<Width>& tiles, int buffer, int first_key) {
    RunningWeights::Scores scores;
    float fading[2];
    weights_.weigh(tiles, buffer, first_key, scores, fading);
    if (!__all_sync(all_lanes, fading[0] == 1 && fading[1] == 1)) {  // Few tiles bring a larger score.
#pragma unroll
      for (int i = 0; i < Width / 2; ++i) {
        sums_[i / 8][i % 8] *= fading[SumTile::side(i)];
      }
    }
#pragma unroll
    for (int tile = 0; tile < RunningWeights::score_tiles; ++tile) {
      const LeftTile weights = scores[tile].rounded();
#pragma unroll
      for (int column = 0; column < Width; column += tile_size) {
        sums_[column / tile_size].add_product(weights, right_tile(tiles.values[buffer] + tile_size * tile, column));
      }
    }
  }

  __device__ void write(const Attention& attention, const AttentionTask& task) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float total = weights_.total(side);
      const QueryPlace place = place_of_query(attention, RunningWeights::query(side));
      if (place.row >= task.rows) continue;
      if (task.first_part < 0) {
        write_whole(attention, side, task.first_row + place.row, place.head, fast_reciprocal(total));
        continue;
      }
      const int part = (task.first_part + place.row) * attention.query_heads + place.head;
      if (lane_index() % 4 == 0) attention.part_weights[part] = {weights_.largest(side), total};
      for_each_pair(side, attention.head_size, [&](int i, float first, float second) {
        as<float2>(attention.parts + part * attention.head_size + i) = {first, second};
      });
    }
  }

 private:
  __device__ void write_whole(const Attention& attention, int side, int row, int head, float inverse) {
    if (attention.gated) {
      // Padding repeats the first gates, so that no branch keeps the loads apart.
      for_each_pair(side, Width, [&](int i, float& first, float& second) {
        const float2 gates = output_gates(attention, row, head, i < attention.head_size ? i : 0);
        first *= gates.x;
        second *= gates.y;
      });
    }
    for_each_pair(side, attention.head_size, [&](int i, float first, float second) {
      write_output(attention, row, head, i, first * inverse, second * inverse);
    });
  }

  template <class Action>
  __device__ void for_each_pair(int side, int size, const Action& action) {
#pragma unroll
    for (int column = 0; column < Width; column += 8) {
      float* pair = &sums_[column / tile_size].halves[column / 8 % 2][2 * side];
      if (column < size) action(column + lane_index() % 4 * 2, pair[0], pair[1]);
    }
  }

  RunningWeights weights_;
  SumTile sums_[Width / tile_size];
};

template <int Width, Codec KeyCodec, Codec ValueCodec>
__global__ void __launch_bounds__(attention_threads)
    attend_tasks(const __grid_constant__ Attention attention, const __grid_constant__ KeyCodec key_codec,
                 const __grid_constant__ ValueCodec value_codec) {
  release_next_kernel();
  if (block_row() >= attention.tasks().size) return await_earlier_kernels();
  const AttentionTask& task = attention.tasks()[block_row()];
  const KeyRange keys(attention, task);
  KeyFetcher<Width> fetcher(attention, task, keys);
  RunningSoftmax<Width> softmax(attention, keys);
  auto& tiles = shared_memory<AttentionTiles<Width>>();
  await_earlier_kernels();

  const bool has_queries = fetch_queries(attention, task, tiles);
  fetcher.for_each_tile(tiles, key_codec, value_codec, [&](int buffer, int first_key) {
    if (has_queries) softmax.add_tile(tiles, buffer, first_key);
  });
  if (has_queries) softmax.write(attention, AttentionTask(task));
}

template <Codec KeyCodec, Codec ValueCodec>
void attend(Stream& stream, const Attention& attention, const StepSizes& sizes, const void* key_codec,
            const void* value_codec) {
  const auto at_width = [&]<int Width>() {
    static_assert(sizeof(AttentionTiles<Width>) <= most_shared_bytes);
    const Grid grid{attention.kv_heads, sizes.attention_tasks, attention_threads, sizeof(AttentionTiles<Width>)};
    launch(stream, grid, attend_tasks<Width, KeyCodec, ValueCodec>, attention, codec_at<KeyCodec>(key_codec),
           codec_at<ValueCodec>(value_codec));
  };
  // With a codec, decoding it takes most of the time, so narrow heads gain too little to be worth a kernel.
  if constexpr (std::is_same_v<KeyCodec, Bf16Codec>) {
    if (attention.head_size <= largest_head / 2) return at_width.template operator()<largest_head / 2>();
  }
  at_width.template operator()<largest_head>();
}

}  // namespace serve::detail::gpu
