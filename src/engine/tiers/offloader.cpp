#include "src/engine/tiers/offloader.hpp"

#include <algorithm>
#include <ranges>

namespace serve::detail {

void Offloader::begin_plan() {
  hierarchy_.links().begin_plan();
  hierarchy_.land();
  if (!config_.reuses_prefixes || !policy_->prefetch || requests_.waiting_count() == 0) return;
  Prefetch prefetch(hierarchy_, *this);
  policy_->prefetch(prefetch);
}

Hit Offloader::hit(Sequence& waiting, Match& on_device) const {
  spell_out(waiting, config_);
  on_device = pool_.probe(waiting);
  return hierarchy_.hit(waiting, on_device);
}

Reuse Offloader::probe(Sequence& waiting) const {
  if (const SwapRecord* swap = waiting.swap.get()) {
    const Match pages = pool_.tree().match({.node = &node_at(*swap->tip, swap->shared), .tokens = swap->shared}, false);
    return {{waiting.swapped, waiting.swapped, pages.node, waiting.swapped - pages.tokens}, Reuse::Source::swap};
  }
  if (!config_.reuses_prefixes) return {};
  if (!is_active_) {
    spell_out(waiting, config_);
    return {pool_.probe(waiting)};
  }
  Reuse match;
  const Hit found = hit(waiting, match);
  if (found.tokens[Tier::disk] > match.tokens && policy_->fetch) match.fetch = policy_->fetch(found, Tiers(hierarchy_));
  if (const Tokens tokens = found.tokens[match.fetch.from]; tokens > match.tokens) {
    const Match pages = pool_.tree().match({.node = &node_at(*waiting.trail.node, tokens), .tokens = tokens}, false);
    match = {{tokens, match.known_path, pages.node, tokens - pages.tokens}, Reuse::Source::lower_tier, match.fetch};
  }
  waiting.junction = match.known_path > match.tokens ? match.known_path : 0;
  return match;
}

void Offloader::bring_to_host(Sequence& waiting, Tokens end, Transfer::Purpose purpose) {
  const bool with_state = config_.info.footprint.slot > 0;
  const Tokens device_pages = pool_.tree().match(waiting.trail, false).tokens;
  hierarchy_.copy_path(node_at(*waiting.trail.node, end), std::min(device_pages, end - 1),
                       {Tier::host, end, with_state, purpose, &waiting});
}

void Offloader::stage(Sequence& waiting, const Reuse& match) {
  if (hierarchy_.find(Tier::host) == nullptr) return;
  bring_to_host(waiting, match.tokens, Transfer::Purpose::load);
  pool_.probe(waiting);  // A failing disk may have cut its trail.
  const Tokens start = std::min(match.on_device(), match.tokens - 1);
  for (const PrefixNode* node = &node_at(*waiting.trail.node, match.tokens); node->text_end() > start;
       node = node->above) {
    const TierEntry& entry = node->entry(Tier::host);
    if (entry.length == 0 || entry.ready <= moment_.now) continue;
    waiting.ready = std::max(waiting.ready, entry.ready);
    if (entry.prefetched_from < entry.end()) {
      waiting.staged_from_disk.emplace_back(std::max(node->start, entry.prefetched_from), entry.end());
    }
  }
}

bool Offloader::load(Sequence& waiting, const Reuse& match, Tokens total) {
  const SwapRecord* swap = match.source == Reuse::Source::swap ? waiting.swap.get() : nullptr;
  const bool with_state = swap == nullptr && config_.info.footprint.slot > 0;
  const Tokens end = swap != nullptr ? swap->shared : match.tokens;
  PrefixNode& tip = node_at(swap != nullptr ? *swap->tip : *waiting.trail.node, end);
  const std::optional<Cargo> cargo = hierarchy_.gather(tip, match.on_device(), end, with_state);
  if (!cargo) return false;

  // Making room on the device may copy down, and so evict below.
  const Tokens held_from = node_at(tip, match.on_device() + 1).start;
  hierarchy_.hold(tip, held_from);
  pool_.admit(waiting, match, total);
  pool_.adopt(waiting, end, with_state);
  const Time writable = hierarchy_.links().drained(hierarchy_.free_on_device());
  const Time loaded =
      carry(waiting, *cargo, swap != nullptr ? Transfer::Purpose::swap_in : Transfer::Purpose::load, writable);
  for (const LowerTier* lower : hierarchy_.tiers()) {
    hierarchy_.hold_until(loaded, tip, held_from, lower->tier());
  }
  hierarchy_.let_go(tip, held_from);

  const Holding& holding = waiting.holding;
  const Tokens first_new = with_state ? std::min(match.on_device(), end - 1) : match.on_device();
  for (PrefixNode* node = holding.tip; node->end() > first_new; node = node->above) {
    node->ready = loaded;
  }
  if (Carrier* carrier = hierarchy_.carrier()) {
    for (std::int64_t page = match.on_device() / config_.info.block_size; const Parcel& raw : cargo->pages) {
      carrier->write(raw, holding.pages[page++]);
    }
    if (cargo->state) carrier->write(cargo->state, holding.tip->state);
  }
  if (swap != nullptr) waiting.ready = swap_in(waiting, writable);
  return true;
}

Time Offloader::carry(Sequence& resident, const Cargo& cargo, Transfer::Purpose purpose, Time writable) {
  Links& links = hierarchy_.links();
  const auto start_of_disk = [&](const Cargo::Piece& piece) {
    Tokens start = piece.from == Tier::disk ? piece.start : piece.prefetched_from;
    for (const auto& [first, last] : resident.staged_from_disk) {
      if (last > piece.start) start = std::min(start, first);
    }
    return start;
  };
  Time end = moment_.now;
  for (const Cargo::Piece& piece : cargo.pieces) {
    Transfer transfer =
        links.transfer(purpose, piece.from, Tier::device, piece.end - piece.start, piece.has_state ? 1 : 0);
    transfer.request = resident.id;
    end = std::max(end, links.carry(transfer, std::max(writable, piece.ready)));
    const Tokens first_new = std::clamp(resident.furthest, piece.start, piece.end);
    const Tokens border = std::clamp(start_of_disk(piece), first_new, piece.end);
    resident.loaded[Tier::host] += border - first_new;
    resident.loaded[Tier::disk] += piece.end - border;
  }
  return end;
}

Time Offloader::ready_at(const Match& match) {
  Time ready;
  for (const auto* node = static_cast<const PrefixNode*>(match.node); node != nullptr; node = node->above) {
    ready = std::max(ready, node->ready);
  }
  return ready;
}

void Offloader::admitted(Sequence& resident, const Reuse& match) {
  resident.offered = 0;
  resident.is_staged = false;
  resident.staged_from_disk.clear();
  if (!config_.reuses_prefixes) return;
  for (LowerTier* lower : hierarchy_.tiers()) {
    lower->admitted(resident, match);
  }
}

Tokens Offloader::published(const Sequence& resident) const {
  const Tokens block_size = config_.info.block_size;
  return std::min(resident.holding.shared_pages, resident.computed / block_size) * block_size;
}

void Offloader::computed(Sequence& resident) {
  offer_path(resident, resident.offered, Offload::Occasion::computed);
  resident.offered = published(resident);
}

void Offloader::release(Sequence& resident, Offload::Occasion occasion) {
  const Holding& holding = resident.holding;
  offer_path(resident, 0, occasion);
  for (LowerTier* lower : hierarchy_.tiers()) {
    lower->released(resident);
  }
  if (Carrier* carrier = hierarchy_.carrier(); carrier != nullptr && resident.swap) {
    carrier->forget(std::span(holding.pages).subspan(holding.shared_pages), holding.slot);
  }
  resident.loaded = {};
}

void Offloader::offer_path(Sequence& resident, Tokens from, Offload::Occasion occasion) {
  const Tokens end = published(resident);
  if (end <= from) return;
  const bool leaves = occasion != Offload::Occasion::computed;
  PrefixNode& tip = *resident.holding.tip;
  std::vector<PrefixNode*> loose;
  for (const Tokens position : pool_.loose_states(resident, leaves)) {
    if (position <= from || position > end) continue;
    loose.push_back(&pool_.tree().cut_at(node_at(tip, position), position));
    loose.back()->has_loose_state = true;
  }
  std::vector<PrefixNode*> path;
  for (PrefixNode* node = &node_at(tip, end); node->end() > from; node = node->above) {
    path.push_back(node);
  }
  for (PrefixNode* node : std::views::reverse(path)) {
    hierarchy_.offer(*node, Tier::device, occasion, &resident, end);
  }
  for (PrefixNode* node : loose) {
    // The layout will drop it without a word, so this is the last chance.
    if (leaves) hierarchy_.offer(*node, Tier::device, Offload::Occasion::evicted, nullptr, end);
    node->has_loose_state = false;
  }
}

}  // namespace serve::detail
