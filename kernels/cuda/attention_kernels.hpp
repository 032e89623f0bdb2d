#pragma once
// The kernels of an attention layer. Those in KvKernels are compiled for each codec of keys and values; see
// DeviceCodecs.

#include <cstddef>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/scoring_kernels.hpp"
#include "kernels/cuda/step_tables.hpp"

namespace serve::detail::gpu {

inline constexpr int largest_head = 256;
/// A task has at most this many (row, query head) pairs of one KV head.
inline constexpr int task_queries = 64;
/// Keys are read so many at a time, and a task's range starts on a multiple of it.
inline constexpr int key_tile = 32;

/// Where a layer's keys, or its values, are within a page.
struct CacheHalf {
  Bytes offset = 0;    ///< Of the first KV head's.
  int band_bytes = 0;  ///< Of a head's token, or of as many as the codec's tiles span. Bands follow each other.
  bool plain = true;   ///< In bf16, whatever codec the kernel was compiled for.
};

struct PagedCache {
  std::byte* pages = nullptr;
  Bytes frame_bytes = 0;  ///< From one KV head to the next.
  int block_size = 0;
  CacheHalf keys;
  CacheHalf values;

  SERVE_HOST_DEVICE std::byte* at(const CacheHalf& half, Bytes page, int head, int key, int band_tokens = 1) const {
    const int band = key % block_size / band_tokens;
    return pages + page + half.offset + head * frame_bytes + band * half.band_bytes;
  }
};

/// What one task found for one query: its largest score, as an exponent of 2, and its weights' sum relative to that.
struct PartWeight {
  float largest;
  float sum;
};

struct Attention {
  const StepTables* step = nullptr;
  int layer = 0;
  int first_layer_head = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int rotary_size = 0;
  bool gated = false;
  float epsilon = 0;
  const float* frequencies = nullptr;
  const float* query_norm = nullptr;  ///< Null if the model has none.
  const float* key_norm = nullptr;

  Activations queries;  ///< With each head's gate after it, if there is one.
  Activations keys;
  Activations values;
  Activations output;
  PagedCache cache;
  float* parts = nullptr;  ///< By part, query head and value; not yet divided by their weights.
  PartWeight* part_weights = nullptr;
  /// Under a KvWindow, each KV head has a ring in the slot. Position p's key and value are in its row p mod this.
  int ring_tokens = 0;
  Bytes rings_offset = 0;  ///< Of the layer's, within a slot.
  bool is_sparse = false;
  float* filled_keys = nullptr;  ///< In a sparse layer, those of the step's filled pages, by page, KV head and token.

  SERVE_HOST_DEVICE const List<AttentionTask>& tasks() const {
    return is_sparse ? step->sparse_tasks : step->attention_tasks;
  }
  SERVE_HOST_DEVICE const List<SplitRow>& split_rows() const {
    return is_sparse ? step->sparse_split_rows : step->split_rows;
  }
  SERVE_HOST_DEVICE float* filled_keys_of(int page, int head) const {
    return filled_keys + (std::int64_t{page} * kv_heads + head) * cache.block_size * head_size;
  }

  SERVE_HOST_DEVICE KeyTable key_table(const KeyTables& tables, int head) const {
    return step->key_tables[tables.first + (first_layer_head + head) * tables.stride];
  }

  SERVE_HOST_DEVICE const CacheHalf& cached(KvHalf half) const {
    return half == KvHalf::keys ? cache.keys : cache.values;
  }

  SERVE_HOST_DEVICE BFloat16* projected(KvHalf half, int row, int head) const {
    return (half == KvHalf::keys ? keys : values)[row] + head * head_size;
  }

  SERVE_HOST_DEVICE BFloat16* in_ring(KvHalf half, const RecentTokens& recent, int head, int position) const {
    const std::int64_t row = std::int64_t{head} * ring_tokens + position % ring_tokens;
    return reinterpret_cast<BFloat16*>(recent.rings + rings_offset) +
           (2 * row + (half == KvHalf::keys ? 0 : 1)) * head_size;
  }

  SERVE_HOST_DEVICE const BFloat16* recent_token(KvHalf half, const RecentTokens& recent, int head,
                                                 int position) const {
    if (position < recent.first_position) return in_ring(half, recent, head, position);
    return projected(half, recent.first_row + position - recent.first_position, head);
  }

  SERVE_HOST_DEVICE BFloat16* query(int row, int head) const {
    return queries[row] + head * head_size * (gated ? 2 : 1);
  }
};

/// Keys or values that lie side by side.
struct PackedTokens {
  const std::byte* data;
  CacheHalf format;
  Floats decoded;
};

/// The codecs are those that the kernels were compiled for, and are ignored for a plain half.
struct KvKernels {
  using Function = void (*)(Stream&, const Attention&, const StepSizes&, const void* key_codec,
                            const void* value_codec);

  /// Normalises and rotates queries, in place, and keys; then encodes keys and values into their pages. Under a
  /// KvWindow it leaves the keys in place too, and encodes the tiles that the step completes.
  Function store = nullptr;
  /// Runs the step's tasks. One that has all of its rows' keys writes their gated output, and any other a part.
  Function attend = nullptr;
  /// Runs the step's weighing tasks.
  Function weigh = nullptr;
  /// Decodes the keys of the pages that the step has filled.
  Function unpack_filled = nullptr;
  void (*decode_keys)(Stream&, const PackedTokens&, const void* key_codec) = nullptr;
  void (*decode_values)(Stream&, const PackedTokens&, const void* value_codec) = nullptr;
};

/// Writes the gated output of the rows that were split.
void merge_parts(Stream& stream, const Attention& attention, const StepSizes& sizes);

/// Under a KvWindow, copies the step's last tokens into the rings. Until all have attended, what they replace is
/// needed.
void advance_rings(Stream& stream, const Attention& attention, const StepSizes& sizes);

}  // namespace serve::detail::gpu
