#pragma once
// Moves the bytes of a real back end's pages and states. A parcel is raw, as the pool had it, or stored, as a lower
// tier keeps it. Each is memory or a place on disk of its own, which goes with the last reference, so no copy that is
// under way can be overwritten.
//
// The pool is read and written with the next batch. The disk is read and written at once, so that the engine knows of a
// failure before it counts on what was to be read.

#include <map>
#include <memory>
#include <vector>

#include <serve/memory/prefix_node.hpp>

#include "src/engine/config.hpp"

namespace serve::detail {

class DiskPlaces;

class Carrier {
 public:
  /// Throws InputError if the back end cannot serve these tiers.
  Carrier(const EngineConfig& config, Backend& backend, TierTraffic& traffic);

  /// A raw parcel, which is filled before the pool is next written. `position` is that of its first token or its state.
  Parcel read(const PoolItem& item, Tokens position);
  void write(Parcel raw, const PoolItem& item);
  Parcel store(const Parcel& raw, Tier tier);
  /// Raw again. Null if the disk has lost it.
  Parcel fetch(const Parcel& stored);

  /// These are about to be freed: what was to be written there is not, and what is to be read cannot wait.
  void forget(std::span<const PageId> pages, std::optional<PoolItem> state);
  /// Reads what is to be read now, for the sake of something that writes the pool before the next batch.
  void flush();
  /// With `awaited`, the batch's segments may read what is loaded. finish() must follow the batch.
  void hand_copies_to(Batch& batch, bool awaited);
  void finish(const Batch& batch, const BatchOutput& output);

 private:
  struct Errand {
    Parcel raw;
    PoolItem item;
  };

  void add_reads_to(Batch& batch) const;
  void fill(Stored& stored, const Stored& raw);

  Backend& backend_;
  TierTraffic& traffic_;
  ByTier<std::unique_ptr<Recoder>> recoders_;
  std::shared_ptr<DiskPlaces> disk_;
  std::vector<Errand> reads_;
  bool reads_are_urgent_ = false;
  std::vector<Errand> writes_;
  std::vector<std::pair<std::weak_ptr<Stored>, Parcel>> to_fill_;  ///< Each from a raw parcel that is not filled yet.
};

}  // namespace serve::detail
