#include "src/engine/tiers/hierarchy.hpp"

#include <algorithm>
#include <functional>
#include <ranges>

namespace serve::detail {

Hierarchy::Hierarchy(const EngineConfig& config, Moment& moment, const Wiring& wiring, Layout& pool, Backend* backend)
    : config_(config),
      moment_(moment),
      policy_(wiring.offloadings.empty() ? nullptr : &wiring.offloadings.front()),
      pool_(pool),
      links_(config, moment, backend != nullptr && backend->info().models_time) {
  for (const Tier tier : lower_tiers) {
    if (config.info.tiers[tier].capacity == 0) continue;
    const auto notice = [this, tier](PrefixNode& node, std::int64_t pages) { on_eviction(node, tier, pages); };
    lower_[tier] = std::make_unique<LowerTier>(tier, config.info.tiers[tier], config.info.block_size,
                                               wiring.lower[tier], pool.tree(), moment, notice);
    present_.push_back(lower_[tier].get());
  }
  if (present_.empty()) return;
  pool.tree().notify_of_evictions(
      [this](PrefixNode& node, std::int64_t pages) { on_eviction(node, Tier::device, pages); });
  if (backend != nullptr && config.has_tensors()) carrier_.emplace(config, *backend, links_.traffic());
}

TierUse Hierarchy::use(Tier tier) const {
  if (tier == Tier::device) return {pool_.use().held(), pool_.use().cached};
  return lower_[tier] ? lower_[tier]->use() : TierUse{};
}

void Hierarchy::land() {
  while (!held_.empty() && held_.begin()->first <= moment_.now) {
    const auto [tip, from, tier] = held_.extract(held_.begin()).mapped();
    lower_[tier]->let_go(*tip, from, Keeps::pages_and_last_state);
  }
}

void Hierarchy::hold(PrefixNode& tip, Tokens from) {
  for (LowerTier* tier : present_) {
    tier->hold(tip, from, Keeps::pages_and_last_state);
  }
}

void Hierarchy::let_go(PrefixNode& tip, Tokens from) {
  for (LowerTier* tier : present_) {
    tier->let_go(tip, from, Keeps::pages_and_last_state);
  }
}

void Hierarchy::hold_until(Time end, PrefixNode& tip, Tokens from, Tier tier) {
  lower_[tier]->hold(tip, from, Keeps::pages_and_last_state);
  held_.emplace(end, Held{&tip, from, tier});
}

void Hierarchy::offer(PrefixNode& node, Tier from, Offload::Occasion occasion, const Request* request, Tokens end) {
  Offload offload(*this, node, from, occasion, request, end);
  policy_->offload(offload);
}

void Hierarchy::on_eviction(PrefixNode& node, Tier tier, std::int64_t pages) {
  if (tier == present_.back()->tier()) return;
  if (tier == Tier::host) leaving_host_ = &node;
  if (!emptying_to_) {
    offer(node, tier, Offload::Occasion::evicted, nullptr, node.in(tier).end());
  } else if (*emptying_to_ > tier) {
    copy(node, {.to = *emptying_to_, .end = node.in(tier).end(), .with_state = node.has_state_in(tier)});
  }
  leaving_host_ = nullptr;
  if (tier != Tier::device) return;
  links_.drain(pages * pool_.page() + (node.has_state ? pool_.saved_state() : 0), node.read_until);
  if (carrier_) {
    carrier_->forget(std::span(node.pages).last(pages),
                     node.has_state ? std::optional<PoolItem>(node.state) : std::nullopt);
  }
}

bool Hierarchy::copy(PrefixNode& node, const CopyOrder& order) {
  if (!lower_[order.to]) return false;
  const Tokens block_size = config_.info.block_size;
  const Tokens length = std::clamp<Tokens>(order.end / block_size * block_size - node.start, 0, node.text.size());
  const TierEntry& entry = node.entry(order.to);
  const auto is_done = [&] {
    return entry.length >= length && (!order.with_state || length < node.text.size() || entry.has_state);
  };
  if (is_done()) return true;

  // Its parent is held too, so that a text that is too long for the tier keeps its beginning.
  const Tokens held_from = node.above->start;
  hold(node, held_from);
  const bool via_host = order.to == Tier::disk && !config_.tier_codecs[Tier::host];
  const Tier other = order.to == Tier::disk ? Tier::host : Tier::disk;
  for (const Tier from : via_host ? std::array{other, Tier::device} : std::array{Tier::device, other}) {
    const bool is_readable = from == Tier::device ? node.ready <= moment_.now : lower_[from] != nullptr;
    if (is_readable && !is_done()) copy_from(node, from, std::min(length, node.in(from).length), order);
  }
  const bool has_all = is_done();
  let_go(node, held_from);
  return has_all;
}

void Hierarchy::copy_from(PrefixNode& node, Tier from, Tokens length, const CopyOrder& order) {
  static const Request nobody = [] {
    Request request;
    request.id = RequestId{-1};
    return request;
  }();
  LowerTier& target = *lower_[order.to];
  TierEntry& entry = node.entry(order.to);
  const Tokens block_size = config_.info.block_size;
  const TierSizes& sizes = config_.info.tiers[order.to];
  std::int64_t pages = std::max<Tokens>(0, length - entry.length) / block_size;
  bool state = order.with_state && length == node.text.size() && node.has_state_in(from) && !entry.has_state;
  const Time drained_before = host_drained_;
  if (!target.make_room(pages * sizes.page + (state ? sizes.saved_state : 0))) {
    pages = std::min(pages, target.free() / sizes.page);
    state = false;
  }
  const Cargo::Piece piece{from, entry.end(), entry.end() + pages * block_size, state};
  Cargo cargo;
  if ((pages == 0 && !state) || !take_parcels(node, piece, cargo)) return;

  if (carrier_) {
    for (const Parcel& raw : cargo.pages) {
      entry.pages.push_back(carrier_->store(raw, order.to));
    }
    if (cargo.state) entry.state = carrier_->store(cargo.state, order.to);
  }
  if (pages > 0) target.lengthen(node, piece.end - node.start, order.request != nullptr ? *order.request : nobody);
  if (state) target.add_state(node);

  Transfer transfer = links_.transfer(order.purpose, from, order.to, pages * block_size, state ? 1 : 0);
  if (order.request != nullptr) transfer.request = order.request->id;
  const Time has_room = host_drained_ > drained_before ? host_drained_ : Time{};
  const Time end = links_.carry(transfer, std::max(has_room, from == Tier::device ? Time{} : node.entry(from).ready));
  if (entry.ready <= moment_.now) entry.prefetched_from = all_tokens;
  if (from == Tier::disk) entry.prefetched_from = std::min(entry.prefetched_from, piece.start);
  entry.ready = std::max(entry.ready, end);
  hold_until(end, node, node.start, order.to);
  if (from == Tier::device) {
    node.read_until = std::max(node.read_until, end);
  } else if (from == Tier::host && leaving_host_ == &node) {
    host_drained_ = std::max(host_drained_, end);
  } else {
    hold_until(end, node, node.start, from);
  }
}

bool Hierarchy::take_parcels(PrefixNode& node, const Cargo::Piece& piece, Cargo& cargo) {
  if (!carrier_) return true;
  const Tokens block_size = config_.info.block_size;
  const bool on_device = piece.from == Tier::device;
  bool is_whole = true;
  for (Tokens position = piece.start; position < piece.end && is_whole; position += block_size) {
    const std::int64_t page = (position - node.start) / block_size;
    cargo.pages.push_back(on_device ? carrier_->read(node.pages[page], position)
                                    : carrier_->fetch(node.entry(piece.from).pages[page]));
    is_whole = cargo.pages.back() != nullptr;
  }
  if (piece.has_state && is_whole) {
    cargo.state =
        on_device ? carrier_->read(node.state, node.end() - 1) : carrier_->fetch(node.entry(piece.from).state);
    is_whole = cargo.state != nullptr;
  }
  if (!is_whole) lower_[piece.from]->drop(node, std::ssize(node.entry(piece.from).keys));
  return is_whole;
}

std::vector<PrefixNode*> Hierarchy::path_to(PrefixNode& tip, Tokens from) {
  std::vector<PrefixNode*> path;
  for (PrefixNode* node = &tip; node->text_end() > from; node = node->above) {
    path.push_back(node);
  }
  std::ranges::reverse(path);
  return path;
}

bool Hierarchy::copy_path(PrefixNode& tip, Tokens from, const CopyOrder& order) {
  const std::vector<PrefixNode*> path = path_to(tip, from);
  if (path.empty()) return true;
  const Tokens held_from = path.front()->start;
  hold(tip, held_from);
  CopyOrder of_node = order;
  const bool has_all = std::ranges::all_of(path, [&](PrefixNode* node) {
    of_node.with_state = order.with_state && node == &tip;
    return copy(*node, of_node);
  });
  let_go(tip, held_from);
  return has_all;
}

Hit Hierarchy::hit(const Occupant& waiting, Match& on_device) const {
  const bool needs_state = config_.info.footprint.slot > 0;
  const Trail& trail = waiting.trail;
  const Tokens device_pages = on_device.known_path;
  Hit hit{waiting};
  hit.tokens.values.fill(on_device.tokens);
  // From the deepest node upwards: a gap voids what has been found beyond it.
  for (const LowerTier* lower : present_) {
    const Tier tier = lower->tier();
    Tokens reach = trail.tokens;
    Tokens resumable = 0;
    for (const PrefixNode* node = trail.node; node->text_end() > on_device.tokens; node = node->above) {
      const TierEntry& host = node->entry(Tier::host);
      const Tokens end = node->start + std::max({node->length, host.length, node->entry(tier).length});
      if (end < node->text_end()) std::tie(reach, resumable) = std::pair{std::min(reach, end), 0};
      if (resumable == 0 && end <= reach && (host.has_state || node->entry(tier).has_state)) resumable = end;
    }
    hit.tokens[tier] = hit.tokens[Tier::disk] = std::max(on_device.tokens, needs_state ? resumable : reach);
    on_device.known_path = std::max(on_device.known_path, reach);
  }

  const auto time_for = [&](Tier from, Route route, Tokens start) {
    const Tokens tokens = std::max<Tokens>(0, hit.tokens[from] - std::max(start, device_pages));
    const Bytes bytes = links_.transfer({}, from, Tier::device, tokens, needs_state ? 1 : 0).bytes;
    return hit.tokens[from] > start ? links_.backlog(route) + links_.time_of(from, Tier::device, bytes) : Duration{};
  };
  hit.load_time[Tier::host] = time_for(Tier::host, Route::host_to_device, on_device.tokens);
  hit.load_time[Tier::disk] =
      hit.load_time[Tier::host] + time_for(Tier::disk, Route::disk_to_host, hit.tokens[Tier::host]);
  return hit;
}

std::optional<Cargo> Hierarchy::gather(PrefixNode& tip, Tokens start, Tokens end, bool with_state) {
  Cargo cargo;
  for (PrefixNode* node : path_to(tip, with_state ? std::min(start, tip.start) : start)) {
    for (const LowerTier* lower : present_) {
      const TierEntry& entry = node->entry(lower->tier());
      const Cargo::Piece piece{.from = lower->tier(),
                               .start = start,
                               .end = std::max(start, std::min(entry.end(), end)),
                               .has_state = with_state && node == &tip && entry.has_state,
                               .ready = entry.ready,
                               .prefetched_from = entry.ready > moment_.now ? entry.prefetched_from : all_tokens};
      if (piece.end == piece.start && !piece.has_state) continue;
      if (!take_parcels(*node, piece, cargo)) return std::nullopt;
      cargo.pieces.push_back(piece);
      start = piece.end;
      with_state = with_state && !piece.has_state;
    }
  }
  return cargo;
}

void Hierarchy::empty_above(std::optional<Tier> kept) {
  const auto end_copies = [this] {
    for (const auto& [end, held] : std::exchange(held_, {})) {
      lower_[held.tier]->let_go(*held.tip, held.from, Keeps::pages_and_last_state);
    }
  };
  emptying_to_ = kept.value_or(Tier::device);
  if (kept != Tier::device) pool_.evict_all();
  for (LowerTier* lower : present_) {
    end_copies();
    if (!kept || lower->tier() < *kept) lower->make_room(config_.info.tiers[lower->tier()].capacity);
  }
  emptying_to_.reset();
}

}  // namespace serve::detail
