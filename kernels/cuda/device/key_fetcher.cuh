#pragma once
// How attention's queries, keys and values get into shared memory, from pages of any codec or from a KvWindow.

#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/device/blocks.cuh"
#include "kernels/cuda/device/tiles.cuh"

namespace serve::detail::gpu {

inline constexpr int attention_threads = task_queries / tile_size * warp_size;

/// Eight threads fetch a row of a tile together, which makes a whole cache line of each copy.
inline constexpr int row_fetchers = 8;
inline constexpr int rows_fetched = attention_threads / row_fetchers;

/// Heads are padded with zeros to `Width`.
template <int Width>
struct AttentionTiles {
  using Row = BFloat16[Width + bank_padding];
  Row queries[task_queries];
  Row keys[2][key_tile];  ///< One is being filled while the other is read.
  Row values[2][key_tile];
};

/// The thread's share of a row. With a `size` of 0 it is all zeros, and `source` only has to be aligned.
template <int Width>
__device__ void fetch_plain(const void* source, int size, BFloat16* row) {
#pragma unroll
  for (int round = 0; round < Width / 8 / row_fetchers; ++round) {
    const int i = 8 * (round * row_fetchers + thread_index() % row_fetchers);
    copy_async(&as<uint4>(row + i), static_cast<const BFloat16*>(source) + (i < size ? i : 0), i < size);
  }
}

template <int Width, Codec C>
__device__ void fetch_encoded(const C& codec, const std::byte* source, int size, BFloat16* row) {
  // Small tiles are taken several at a time, so that shared memory is written 16 bytes at once.
  constexpr int tiles = C::cols % 8 == 0 ? 1 : 8 % C::cols == 0 ? 8 / C::cols : 8;
  constexpr int run = tiles * C::cols;
  for (int first = thread_index() % row_fetchers * run; first < Width; first += row_fetchers * run) {
    float values[run] = {};
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      if (first + tile * C::cols >= size) continue;
      codec.decode(load_block(blocks_at<C>(source)[first / C::cols + tile]), values + tile * C::cols);
    }
#pragma unroll
    for (int i = 0; i < run; i += 8) {
      const auto pair = [&](int j) { return first + i < size ? pair_of(values[i + j], values[i + j + 1]) : 0; };
      if (first + i < Width) as<uint4>(row + first + i) = {pair(0), pair(2), pair(4), pair(6)};
    }
  }
}

/// A task's keys in the block's own lane. If the lane ends before the task's range begins, there are none.
struct KeyRange {
  __device__ KeyRange(const Attention& attention, const AttentionTask& task) {
    const KeyTable table = attention.key_table(task.tables, block_column());
    pages = attention.step->pages.data + table.first_page;
    of_first_row = task.position - table.dropped;
    end = min(task.end_key, of_first_row + task.rows);
    first = min(task.first_key, end);
  }

  /// The last key that a row of the task sees.
  __device__ int last_for(int row) const { return min(of_first_row + row, end - 1); }

  const Bytes* pages;
  int of_first_row;  ///< That row's own key.
  int first;
  int end;
};

/// Brings a task's keys and values, tile after tile. Beyond the task's range they are zeros, since what a page holds
/// there may be NaN.
template <int Width>
class KeyFetcher {
 public:
  __device__ KeyFetcher(const Attention& attention, const AttentionTask& task, const KeyRange& keys)
      : attention_(attention),
        task_(task),
        pages_(keys.pages),
        end_(keys.end),
        paged_end_(min(keys.end, task.first_recent)),
        first_key_(keys.first) {
    look_up_pages();
  }

  /// By the whole block: calls `use(buffer, first key)` for each tile, while the next is on its way.
  template <Codec KeyCodec, Codec ValueCodec, class Use>
  __device__ void for_each_tile(AttentionTiles<Width>& tiles, const KeyCodec& key_codec, const ValueCodec& value_codec,
                                const Use& use) {
    // The round before the first only fetches.
    for (int buffer = 1, in_use = -1; true; buffer ^= 1) {
      const int next = first_key_;
      if (next < end_) {
        fetch(KvHalf::keys, key_codec, tiles.keys[buffer ^ 1]);
        fetch(KvHalf::values, value_codec, tiles.values[buffer ^ 1]);
        first_key_ += key_tile;
        look_up_pages();  // A tile ahead, so that no copy waits for its address.
      }
      commit_copies();
      if (in_use >= 0) use(buffer, in_use);
      await_copies<0>();
      __syncthreads();  // The next tile has arrived for everybody, and this one is free.
      if (next >= end_) return;
      in_use = next;
    }
  }

 private:
  using Row = typename AttentionTiles<Width>::Row;
  static constexpr int rounds = key_tile / rows_fetched;

  __device__ static int own_row(int round) { return round * rows_fetched + thread_index() / row_fetchers; }

  __device__ void look_up_pages() {
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      page_[round] = pages_[min(first_key_ + own_row(round), end_ - 1) / attention_.cache.block_size];
    }
  }

  template <Codec C>
  __device__ void fetch(KvHalf half, const C& codec, Row* rows) const {
    const CacheHalf& cached = attention_.cached(half);
    const bool plain = std::is_same_v<C, Bf16Codec> || cached.plain;
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const int key = first_key_ + own_row(round);
      const void* source = attention_.cache.at(cached, page_[round], block_column(), key, plain ? 1 : C::rows);
      if (key >= paged_end_) {
        source = key < end_ ? attention_.recent_token(half, task_.recent, block_column(), key) : attention_.queries[0];
      }
      if (plain || key >= paged_end_) {
        fetch_plain<Width>(source, key < end_ ? attention_.head_size : 0, rows[own_row(round)]);
      } else if constexpr (C::rows == 1) {
        fetch_encoded<Width>(codec, static_cast<const std::byte*>(source), attention_.head_size, rows[own_row(round)]);
      }
    }
    if constexpr (C::rows > 1) {
      if (!plain) fetch_bands(cached, codec, rows);
    }
  }

  /// For tiles that span tokens, a thread for each. A window starts between two of them.
  template <Codec C>
  __device__ void fetch_bands(const CacheHalf& cached, const C& codec, Row* rows) const {
    constexpr int tiles = parts_of(Width, C::cols);
    for (int tile = thread_index(); tile < key_tile / C::rows * tiles; tile += attention_threads) {
      const int row = tile / tiles * C::rows;
      const int column = tile % tiles * C::cols;
      const int key = first_key_ + row;
      if (key >= paged_end_) return;
      const std::byte* band =
          attention_.cache.at(cached, pages_[key / attention_.cache.block_size], block_column(), key, C::rows);
      float values[C::rows * C::cols] = {};
      if (column < attention_.head_size) codec.decode(load_block(blocks_at<C>(band)[tile % tiles]), values);
#pragma unroll
      for (int i = 0; i < C::rows * C::cols; ++i) {
        const int channel = column + i % C::cols;
        if (channel < Width) rows[row + i / C::cols][channel] = narrow(channel < attention_.head_size ? values[i] : 0);
      }
    }
  }

  const Attention& attention_;
  const AttentionTask& task_;
  const Bytes* pages_;
  int end_;
  int paged_end_;
  int first_key_;
  Bytes page_[rounds] = {};
};

}  // namespace serve::detail::gpu
