#pragma once
// Everything between an attention layer's projections and its scores, in one kernel: a warp for each row and head.

#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/device/blocks.cuh"

namespace serve::detail::gpu {

inline constexpr int store_warps = 4;

/// A warp's norm and rotation of one head. The constructor gets ready all that does not depend on the kernel before.
class NormAndRotation {
 public:
  /// `norm` may be null. The angle is rounded to fp32 first, as Rotary explains.
  __device__ NormAndRotation(const Attention& attention, const float* norm, int rotary_size, int position)
      : attention_(attention), normalises_(norm != nullptr), turned_pairs_(rotary_size / 2) {
#pragma unroll
    for (int i = 0; i < each; ++i) {
      if (normalises_ && 2 * pair(i) < attention.head_size) factors_[i] = as<float2>(norm + 2 * pair(i));
      if (pair(i) >= turned_pairs_) continue;
      sincosf(static_cast<float>(position) * attention.frequencies[pair(i)], &sines_[i], &cosines_[i]);
    }
  }

  /// Leaves the head in `head`, which is the warp's own, ready for all lanes to read.
  __device__ void apply(const BFloat16* input, float* head) const {
    float2 values[each];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const std::uint32_t bits = 2 * pair(i) < attention_.head_size ? as<std::uint32_t>(input + 2 * pair(i)) : 0;
      values[i] = {first_of(bits), second_of(bits)};
      squares = fmaf(values[i].x, values[i].x, fmaf(values[i].y, values[i].y, squares));
    }
    const float scale = inverse_rms(lane_sum(squares), attention_.head_size, attention_.epsilon);
#pragma unroll
    for (int i = 0; i < each; ++i) {
      if (normalises_) values[i] = {values[i].x * scale * factors_[i].x, values[i].y * scale * factors_[i].y};
      as<float2>(head + 2 * pair(i)) = values[i];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < each; ++i) {
      if (pair(i) >= turned_pairs_) continue;
      const float first = head[pair(i)];
      const float second = head[turned_pairs_ + pair(i)];
      head[pair(i)] = first * cosines_[i] - second * sines_[i];
      head[turned_pairs_ + pair(i)] = second * cosines_[i] + first * sines_[i];
    }
    __syncwarp();
  }

 private:
  static constexpr int each = largest_head / 2 / warp_size;

  __device__ static int pair(int i) { return i * warp_size + lane_index(); }

  const Attention& attention_;
  bool normalises_;
  int turned_pairs_;
  float2 factors_[each] = {};
  float sines_[each] = {};
  float cosines_[each] = {};
};

__device__ inline void write_plain(const float* head, int size, void* output) {
  for (int i = lane_index(); i < size / 2; i += warp_size) {
    static_cast<std::uint32_t*>(output)[i] = pair_of(head[2 * i], head[2 * i + 1]);
  }
}

/// A row's page and its number among the keys, for one KV head.
struct KeyPlace {
  Bytes page;
  int key;
  int position;
};

__device__ inline KeyPlace place_of_key(const Attention& attention, const RowPlace& row, int head) {
  const KeyTable table = attention.key_table(row.tables, head);
  const int key = row.position - table.dropped;
  return {attention.step->pages[table.first_page + key / attention.cache.block_size], key, row.position};
}

/// By one warp: encodes the band of tokens that ends at `place`. `value(token in the band, channel)` has them.
template <Codec C, class Value>
__device__ void write_band(const Attention& attention, KvHalf half, const C& codec, const KeyPlace& place, int head,
                           const Value& value) {
  const int size = attention.head_size;
  auto* blocks = blocks_at<C>(attention.cache.at(attention.cached(half), place.page, head, place.key, C::rows));
  for (int first = lane_index() * C::cols; first < size; first += warp_size * C::cols) {
    float tile[C::rows * C::cols];
#pragma unroll
    for (int i = 0; i < C::rows * C::cols; ++i) {
      tile[i] = first + i % C::cols < size ? value(i / C::cols, first + i % C::cols) : 0;
    }
    const Site site{attention.layer, place.position, (head * size + first) * C::rows};
    store_block(encode_tile(codec, tile, site), blocks[first / C::cols]);
  }
}

template <Codec KeyCodec, Codec ValueCodec>
__global__ void store_heads(const __grid_constant__ Attention attention, const __grid_constant__ KeyCodec key_codec,
                            const __grid_constant__ ValueCodec value_codec) {
  release_next_kernel();
  const int row = block_column();
  const bool present = row < attention.step->places.size;
  const RowPlace row_place = present ? attention.step->places[row] : RowPlace{};
  // Heads are numbered through the queries, the keys and the values.
  const int number = block_row() * store_warps + warp_index();
  const bool is_query = number < attention.query_heads;
  const bool is_value = number >= attention.query_heads + attention.kv_heads;
  const float* norm = is_query ? attention.query_norm : is_value ? nullptr : attention.key_norm;
  const NormAndRotation norm_and_rotation(attention, norm, is_value ? 0 : attention.rotary_size, row_place.position);
  const int kv_head = (number - attention.query_heads) % attention.kv_heads;
  const KeyPlace place = present && !is_query ? place_of_key(attention, row_place, kv_head) : KeyPlace{};
  await_earlier_kernels();

  if (!present || number >= attention.query_heads + 2 * attention.kv_heads) return;
  const int size = attention.head_size;
  BFloat16* projected = is_query ? attention.query(row, number)
                                 : attention.projected(is_value ? KvHalf::values : KvHalf::keys, row, kv_head);
  float* head = shared_memory<float[store_warps][largest_head]>()[warp_index()];
  norm_and_rotation.apply(projected, head);
  if (is_query || attention.ring_tokens > 0) write_plain(head, size, projected);
  if (is_query) return;

  const auto store = [&]<class C>(KvHalf half, const C& codec) {
    const CacheHalf& cached = attention.cached(half);
    if (cached.plain) return write_plain(head, size, attention.cache.at(cached, place.page, kv_head, place.key));
    if constexpr (C::rows == 1) {
      if (attention.ring_tokens == 0)
        write_band(attention, half, codec, place, kv_head, [&](int, int i) { return head[i]; });
    }
  };
  if (is_value) {
    store(KvHalf::values, value_codec);
  } else {
    store(KvHalf::keys, key_codec);
  }
}

/// Under a KvWindow, tiles are encoded from the window's bf16 when their last token comes. A block for each row and KV
/// head, with a warp for its key and one for its value.
template <Codec KeyCodec, Codec ValueCodec>
__global__ void encode_whole_tiles(const __grid_constant__ Attention attention,
                                   const __grid_constant__ KeyCodec key_codec,
                                   const __grid_constant__ ValueCodec value_codec) {
  follow_earlier_kernels();
  if (block_column() >= attention.step->places.size) return;
  const RowPlace place = attention.step->places[block_column()];
  const auto encode = [&]<class C>(KvHalf half, const C& codec) {
    if (attention.cached(half).plain || (place.position + 1) % C::rows != 0) return;
    write_band(attention, half, codec, place_of_key(attention, place, block_row()), block_row(), [&](int token, int i) {
      return attention.recent_token(half, place.recent, block_row(), place.position + 1 - C::rows + token)[i].value();
    });
  };
  if (warp_index() == 0) encode(KvHalf::keys, key_codec);
  if (warp_index() == 1) encode(KvHalf::values, value_codec);
}

template <Codec KeyCodec, Codec ValueCodec>
void store_keys_values(Stream& stream, const Attention& attention, const StepSizes& sizes, const void* key_codec,
                       const void* value_codec) {
  const Grid grid{sizes.rows, parts_of(attention.query_heads + 2 * attention.kv_heads, store_warps),
                  store_warps * warp_size, sizeof(float[store_warps][largest_head])};
  launch(stream, grid, store_heads<KeyCodec, ValueCodec>, attention, codec_at<KeyCodec>(key_codec),
         codec_at<ValueCodec>(value_codec));
  if (attention.ring_tokens == 0) return;
  launch(stream, {sizes.rows, attention.kv_heads, 2 * warp_size}, encode_whole_tiles<KeyCodec, ValueCodec>, attention,
         codec_at<KeyCodec>(key_codec), codec_at<ValueCodec>(value_codec));
}

}  // namespace serve::detail::gpu
