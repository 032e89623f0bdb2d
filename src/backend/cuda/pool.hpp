#pragma once
// Keys, values and recurrent states on the device: how they are laid out, and how a state is restored and saved.

#include <vector>

#include <serve/engine/backend.hpp>

#include "kernels/cuda/device_codecs.hpp"
#include "kernels/kv_store.hpp"
#include "src/backend/cuda/arena.hpp"

namespace serve::detail::gpu {

/// An attention layer's part of every page, and the kernels for its codecs.
struct CacheFormat {
  PagedCache cache;  ///< Without the pages' address.
  KvKernels kernels;
  const void* key_codec = nullptr;
  const void* value_codec = nullptr;
  Bytes rings_offset = 0;
};

/// A state's records, which delta_kernels.hpp describes.
struct StateFormat {
  AnyCodec codec = Fp32Codec{};
  StateKernels kernels;
  int matrix_bytes = 0;
  int record_bytes = 0;
};

/// It points into the table of codecs. Throws InputError for a codec that has no kernels.
struct PoolFormat {
  PoolFormat(const ModelShape& shape, const CodecTable& codecs, Tokens block_size);

  std::vector<CacheFormat> caches;  ///< By layer.
  StateFormat live;
  StateFormat saved;
  int records = 0;
  int window_bytes = 0;  ///< Of a record's convolution.
  /// A slot or a saved state starts with the rings of the KvWindow, if there is one. Its records follow.
  int ring_tokens = 0;
  Bytes rings_bytes = 0;
  Strides strides;
  /// The most by which a stride exceeds the size that the engine counts: alignment, and the copies of the windows.
  double overhead = 1;
  /// Beside the arena, to take a state from one codec to the other.
  Bytes recoding_bytes = 0;

 private:
  void lay_out_pages(const ModelShape& shape, const CodecTable& codecs, Tokens block_size);
  void lay_out_records(const ModelShape& shape, const CodecTable& codecs);
};

class Pool {
 public:
  /// The shape and the codecs must outlive it.
  Pool(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& extent);

  /// Gives the batch's pages and states their places.
  void settle(Stream& stream, const Batch& batch);
  void restore_states(Stream& stream, const Batch& batch);
  /// Saves the states that are asked for. Without guesses, `sample_counts` may be empty.
  void save_states(Stream& stream, const Batch& batch, std::span<const int> sample_counts = {});

  /// Gives pages their places between two steps.
  void settle(Stream& stream, const Vacated& vacated, std::span<const PageId> pages);

  Bytes size_of(const PoolItem& item) const;
  std::byte* address_of(const PoolItem& item) const;

  const PoolExtent& extent() const { return extent_; }
  /// With pages laid out as here, and no memory.
  const KvStore& host_twin() const { return host_twin_; }
  const PoolFormat& format() const { return format_; }
  int block_size() const { return static_cast<int>(extent_.block_size); }
  std::byte* pages() const { return memory_.data(); }
  Bytes offset(PageId page) const { return arena_.offset(page); }
  template <class Id>
  std::byte* state(Id id) const {
    return memory_.data() + arena_.offset(id);
  }

 private:
  void carry_out(Stream& stream, const std::vector<Move>& moves);
  void copy_state(Stream& stream, std::byte* to, const StateFormat& to_format, std::byte* from,
                  const StateFormat& from_format, Tokens position);

  DeltaNetShape net_;
  PoolExtent extent_;
  PoolFormat format_;
  KvStore host_twin_;
  Arena arena_;
  Memory memory_;
  Memory recoding_;
  Memory state_layers_;
};

}  // namespace serve::detail::gpu
