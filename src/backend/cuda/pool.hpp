#pragma once
// Keys, values and recurrent states on the device: how they are laid out, and how a state is restored and saved.

#include <vector>

#include <serve/core/batch.hpp>
#include <serve/engine/backend.hpp>

#include "kernels/cuda/device_codecs.hpp"
#include "kernels/kv_store.hpp"

namespace serve::detail::gpu {

// Where pages, slots and saved states lie in one range of device memory. It only does the arithmetic.
//
// The engine counts bytes and lets any kind grow into what another gives up, while kernels want each thing in one
// piece. So pages are packed from the bottom and saved states from the top, slots lie between them, and when a boundary
// has to move, what is in its way is copied elsewhere. That happens only in a full pool, and a copy of a whole state
// takes about as long as one sequence's share of a decoding step.

/// The distance from one to the next, for each kind.
struct Strides {
  Bytes page = 0;
  Bytes slot = 0;
  Bytes saved_state = 0;
};

/// Moves have to be made in order, and before anything is written to a new place.
struct Move {
  Bytes to;
  Bytes from;
  Bytes size;
};

class Arena {
 public:
  Arena() = default;
  /// Whatever takes up to `room` together will fit.
  Arena(Strides strides, Bytes room);

  /// Slots lie on a grid of their own, so up to one is lost at each boundary.
  static Bytes size_for(Strides strides, Bytes room) { return room + 2 * strides.slot; }
  Bytes size() const { return size_; }

  /// Forgets what the batch vacates, and finds a place for whatever it names for the first time.
  /// Throws Error if that does not fit. The moves last until the next call.
  const std::vector<Move>& settle(const Batch& batch);
  /// The same for some pages, between two steps.
  const std::vector<Move>& settle(const Vacated& vacated, std::span<const PageId> pages);

  /// A page's offset is this times its stride.
  int cell(PageId page) const { return pages_.cell_of[number(page)]; }
  bool has_place(const PoolItem& item) const;
  Bytes offset(PageId page) const { return offset(pages_, cell(page)); }
  Bytes offset(SlotId slot) const { return offset(slots_, slots_.cell_of[number(slot)]); }
  Bytes offset(SavedStateId saved) const { return offset(saved_, saved_.cell_of[number(saved)]); }

 private:
  static constexpr int none = -1;
  static constexpr int arriving = -2;

  struct Kind {
    Bytes stride = 0;
    std::vector<int> cell_of;   ///< By id.
    std::vector<int> id_in;     ///< By cell. For the packed kinds it has no gaps between steps.
    std::vector<int> gaps;      ///< Cells that this step has vacated.
    std::vector<int> arrivals;  ///< Ids that have no cell yet.

    void vacate(int id);
    void name(int id);
    void put(int id, int cell);
  };

  Bytes offset(const Kind& kind, int cell) const;
  void move(Kind& kind, int id, int cell);
  void forget(const Vacated& vacated);
  const std::vector<Move>& place_arrivals();
  void pack(Kind& kind);
  void place_slots();

  Bytes size_ = 0;
  Kind pages_;
  Kind slots_;
  Kind saved_;
  std::vector<Move> moves_;
};

/// An attention layer's part of every page, and the kernels for its codecs.
struct CacheFormat {
  PagedCache cache;  ///< Without the pages' address.
  KvKernels kernels;
  const void* key_codec = nullptr;
  const void* value_codec = nullptr;
  Bytes rings_offset = 0;
  const SparseRead* sparse = nullptr;  ///< Null in a layer that reads everything.
  SparseKernels sparse_kernels;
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
  std::vector<int> layer_of_head;   ///< By `layer_head`.
  StateFormat live;
  StateFormat saved;
  int records = 0;
  int period = 1;
  int recent_bytes = 0;  ///< Of a record's convolution window and waiting updates.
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
  /// Saves the states that are asked for. Without draft tokens, `sample_counts` may be empty.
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
