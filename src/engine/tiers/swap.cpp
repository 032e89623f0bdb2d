// Swapping. A request's pages that are in the prefix tree go to the host as any node's do, so they are not copied
// twice, and come back only if the device has evicted them. The rest, and its live state, are kept as they are for it
// alone.

#include <algorithm>

#include "src/engine/tiers/offloader.hpp"

namespace serve::detail {

SwapRecord Offloader::plan_swap(const Sequence& resident) const {
  const Tokens room =
      config_.retention.room(resident.first_compaction, resident.holding.compacted_at, resident.computed);
  const Tokens block_size = config_.info.block_size;
  return {.tip = &node_at(*resident.holding.tip, published(resident)),
          .shared = published(resident),
          .room = ceil_div(room, block_size) * block_size};
}

Transfer Offloader::own_part(const Sequence& sequence, const SwapRecord& swap, Transfer::Purpose purpose) const {
  const EngineInfo& info = config_.info;
  const bool is_out = purpose == Transfer::Purpose::swap_out;
  const Bytes of_one_gpu = (swap.room - swap.shared) / info.block_size * info.footprint.page + info.footprint.slot;
  return {.purpose = purpose,
          .from = is_out ? Tier::device : Tier::host,
          .to = is_out ? Tier::host : Tier::device,
          .request = sequence.id,
          .tokens = swap.room - swap.shared,
          .states = info.footprint.slot > 0 ? 1 : 0,
          .bytes = of_one_gpu * info.parallelism.gpus};
}

Duration Offloader::swap_cost(const Sequence& resident) const {
  const LowerTier* host = hierarchy_.find(Tier::host);
  if (host == nullptr) return forever;
  const SwapRecord swap = plan_swap(resident);
  Tokens missing = 0;
  for (const PrefixNode* node = swap.tip; node->above != nullptr; node = node->above) {
    missing += std::max<Tokens>(0, std::min(node->end(), swap.shared) - node->entry(Tier::host).end());
  }
  Links& links = hierarchy_.links();
  const Bytes own = own_part(resident, swap, Transfer::Purpose::swap_out).bytes;
  const Bytes out = own + links.transfer({}, Tier::device, Tier::host, missing, 0).bytes;
  const Bytes in = own + links.transfer({}, Tier::host, Tier::device, swap.shared, 0).bytes;
  if (out > config_.info.tiers[Tier::host].capacity - host->use().held) return forever;
  return links.backlog(Route::device_to_host) + links.time_of(Tier::device, Tier::host, out) +
         links.time_of(Tier::host, Tier::device, in);
}

bool Offloader::swap_out(Sequence& resident) {
  if (resident.swap) return true;  // It has not run since it came back.
  if (swap_cost(resident) == forever) return false;
  LowerTier& host = *hierarchy_.find(Tier::host);
  SwapRecord swap = plan_swap(resident);
  const Transfer own = own_part(resident, swap, Transfer::Purpose::swap_out);
  host.hold(*swap.tip, 0, Keeps::pages);
  const CopyOrder order{.end = swap.shared, .purpose = Transfer::Purpose::swap_out, .request = &resident};
  if (!host.make_room(own.bytes)) {
    host.let_go(*swap.tip, 0, Keeps::pages);
    return false;
  }
  host.set_aside(own.bytes);
  if (!hierarchy_.copy_path(*swap.tip, 0, order)) {
    host.set_aside(-own.bytes);
    host.let_go(*swap.tip, 0, Keeps::pages);
    return false;
  }

  Links& links = hierarchy_.links();
  swap.stored = links.carry(own, {});
  links.drain(own.bytes / config_.info.parallelism.gpus, swap.stored);
  links.traffic().swapped_out_tokens += resident.computed;
  if (Carrier* carrier = hierarchy_.carrier()) {
    const Tokens block_size = config_.info.block_size;
    swap.page_ids = resident.holding.pages;
    // The rest of its room stands for signals, or has never been written.
    const auto written = resident.retained
                             ? resident.retained->tokens.table(swap.page_ids, resident.computed).pages
                             : std::span<const PageId>(swap.page_ids).first(ceil_div(resident.computed, block_size));
    for (const PageId page : written.subspan(swap.shared / block_size)) {
      swap.pages.push_back(carrier->read(page, 0));
    }
    if (own.states > 0) swap.state = carrier->read(resident.holding.slot, 0);
  }
  resident.swap = std::make_unique<SwapRecord>(std::move(swap));
  ++swapped_requests_;
  return true;
}

Time Offloader::swap_in(Sequence& resident, Time writable) {
  SwapRecord& swap = *resident.swap;
  const Holding& holding = resident.holding;
  if (Carrier* carrier = hierarchy_.carrier()) {
    for (std::int64_t page = swap.shared / config_.info.block_size; const Parcel& raw : swap.pages) {
      carrier->write(raw, holding.pages[page++]);
    }
    if (swap.state) carrier->write(swap.state, holding.slot);
    if (resident.retained) resident.retained->tokens.move_frames(swap.page_ids, holding.pages);
    swap.page_ids = holding.pages;
  }
  const Transfer own = own_part(resident, swap, Transfer::Purpose::swap_in);
  return hierarchy_.links().carry(own, std::max(writable, swap.stored));
}

void Offloader::drop_swap(Sequence& sequence) {
  const std::unique_ptr<SwapRecord> swap = std::move(sequence.swap);
  if (!swap) return;
  LowerTier& host = *hierarchy_.find(Tier::host);
  host.set_aside(-own_part(sequence, *swap, Transfer::Purpose::swap_out).bytes);
  host.let_go(*swap->tip, 0, Keeps::pages);
  --swapped_requests_;
  sequence.swapped = 0;
  if (sequence.stage == Stage::resident) return;
  sequence.holding.compacted_at = 0;
  sequence.retained.reset();
}

}  // namespace serve::detail
