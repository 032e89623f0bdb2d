#include "src/engine/tiers/carrier.hpp"

#include <algorithm>
#include <utility>

#include <serve/core/moment.hpp>

#include "src/support/scratch_file.hpp"

namespace serve::detail {

/// Deals out places in the file. There are only two sizes, so a place that is given back serves the next of its size.
class DiskPlaces : public std::enable_shared_from_this<DiskPlaces> {
 public:
  explicit DiskPlaces(const std::filesystem::path& folder) : file(folder) {}

  /// An offset, which is given back with its last reference.
  std::shared_ptr<const Bytes> take(Bytes size) {
    std::vector<Bytes>& spare = spare_[size];
    if (spare.empty()) spare.push_back(std::exchange(end_, end_ + size));
    const auto give_back = [self = shared_from_this(), size](const Bytes* place) {
      const std::unique_ptr<const Bytes> offset(place);
      self->file.release(*offset, size);
      self->spare_[size].push_back(*offset);
    };
    std::shared_ptr<const Bytes> place(new Bytes(spare.back()), give_back);
    spare.pop_back();
    return place;
  }

  const ScratchFile file;

 private:
  std::map<Bytes, std::vector<Bytes>> spare_;
  Bytes end_ = 0;
};

struct Stored {
  Tier tier = Tier::device;  ///< Whose form it is in: the device's, if it is raw.
  bool is_page = false;
  Tokens position = 0;
  bool is_filled = false;
  Bytes size = 0;
  std::unique_ptr<std::byte[]> memory;
  std::shared_ptr<const Bytes> on_disk;  ///< Null after a write that failed.

  std::span<std::byte> bytes() const { return {memory.get(), static_cast<std::size_t>(size)}; }

  void allocate(Bytes bytes) {
    size = bytes;
    memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
  }

  Parcel blank_in(Tier other) const { return std::make_shared<Stored>(Stored{other, is_page, position}); }
};

Carrier::Carrier(const EngineConfig& config, Backend& backend, TierTraffic& traffic)
    : backend_(backend), traffic_(traffic) {
  backend.size_of(PageId{});  // One that cannot copy says so.
  for (const Tier tier : lower_tiers) {
    if (const std::optional<CodecTable>& codecs = config.tier_codecs[tier]) recoders_[tier] = backend.recoder(*codecs);
  }
  if (config.info.tiers[Tier::disk].capacity > 0) disk_ = std::make_shared<DiskPlaces>(config.disk_folder);
}

Parcel Carrier::read(const PoolItem& item, Tokens position) {
  const Parcel raw = std::make_shared<Stored>(Stored{Tier::device, std::holds_alternative<PageId>(item), position});
  raw->allocate(backend_.size_of(item));
  reads_.push_back({raw, item});
  return raw;
}

void Carrier::write(Parcel raw, const PoolItem& item) { writes_.push_back({std::move(raw), item}); }

Parcel Carrier::store(const Parcel& raw, Tier tier) {
  if (tier == Tier::host && !recoders_[tier]) return raw;
  const Parcel stored = raw->blank_in(tier);
  if (raw->is_filled) {
    fill(*stored, *raw);
  } else {
    to_fill_.emplace_back(stored, raw);
  }
  return stored;
}

void Carrier::fill(Stored& stored, const Stored& raw) {
  stored.is_filled = true;
  stored.size = raw.size;
  if (const Recoder* recoder = recoders_[stored.tier].get()) {
    stored.allocate(recoder->coded_size(raw.is_page));
    recoder->encode(raw.is_page, raw.position, raw.bytes(), stored.bytes());
  }
  if (stored.tier != Tier::disk) return;
  stored.on_disk = disk_->take(stored.size);
  const auto write = [&] { return disk_->file.write(*stored.on_disk, (stored.memory ? stored : raw).bytes()); };
  if (!timed(traffic_.busy[Route::host_to_disk], write)) {
    stored.on_disk.reset();
    ++traffic_.disk_errors;
  }
  stored.memory.reset();
}

Parcel Carrier::fetch(const Parcel& stored) {
  if (stored->tier == Tier::device) return stored;
  if (!stored->is_filled) flush();
  Parcel in_memory = stored;
  if (stored->tier == Tier::disk) {
    if (!stored->on_disk) return nullptr;
    in_memory = stored->blank_in(Tier::device);
    in_memory->allocate(stored->size);
    const auto read = [&] { return disk_->file.read(*stored->on_disk, in_memory->bytes()); };
    in_memory->is_filled = timed(traffic_.busy[Route::disk_to_host], read);
    traffic_.disk_errors += in_memory->is_filled ? 0 : 1;
    if (!in_memory->is_filled) return nullptr;
  }
  const Recoder* recoder = recoders_[stored->tier].get();
  if (recoder == nullptr) return in_memory;
  const Parcel raw = stored->blank_in(Tier::device);
  raw->allocate(backend_.size_of(stored->is_page ? PoolItem(PageId{}) : SavedStateId{}));
  recoder->decode(stored->is_page, stored->position, in_memory->bytes(), raw->bytes());
  raw->is_filled = true;
  return raw;
}

void Carrier::forget(std::span<const PageId> pages, std::optional<PoolItem> state) {
  reads_are_urgent_ = !reads_.empty();
  if (writes_.empty()) return;
  std::vector<PoolItem> items(pages.begin(), pages.end());
  if (state) items.push_back(*state);
  std::ranges::sort(items);
  std::erase_if(writes_, [&](const Errand& write) { return std::ranges::binary_search(items, write.item); });
}

void Carrier::flush() {
  if (reads_.empty()) return;
  Batch batch;
  BatchOutput output;
  add_reads_to(batch);
  backend_.execute(batch, output);
  finish(batch, output);
}

void Carrier::add_reads_to(Batch& batch) const {
  for (const auto& [raw, item] : reads_) {
    batch.copies.push_back({Copy::Direction::out, item, raw->bytes(), !reads_are_urgent_});
  }
}

void Carrier::hand_copies_to(Batch& batch, bool awaited) {
  add_reads_to(batch);
  for (const auto& [raw, item] : writes_) {
    batch.copies.push_back({Copy::Direction::in, item, raw->bytes(), !awaited});
  }
}

void Carrier::finish(const Batch& batch, const BatchOutput& output) {
  ByRoute<double> bytes;
  for (const Copy& copy : batch.copies) {
    const bool is_out = copy.direction == Copy::Direction::out;
    bytes[is_out ? Route::device_to_host : Route::host_to_device] += static_cast<double>(copy.outside.size());
  }
  const double all = std::max(1.0, bytes[Route::device_to_host] + bytes[Route::host_to_device]);
  for (const Route route : all_routes) {
    traffic_.busy[route] += output.copy_time * bytes[route] / all;
  }
  if (bytes[Route::host_to_device] > 0) writes_.clear();

  for (const Errand& read : std::exchange(reads_, {})) {
    read.raw->is_filled = true;
  }
  reads_are_urgent_ = false;
  for (const auto& [wanted, raw] : std::exchange(to_fill_, {})) {
    if (const Parcel stored = wanted.lock()) fill(*stored, *raw);
  }
}

}  // namespace serve::detail
