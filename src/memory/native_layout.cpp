#include "src/memory/native_layout.hpp"

#include <algorithm>
#include <utility>

#include <serve/core/moment.hpp>

#include "src/memory/eviction.hpp"

namespace serve::detail {

NativeLayout::NativeLayout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment)
    : sizes_(sizes),
      wiring_(&wiring),
      moment_(&moment),
      pool_(sizes),
      tree_(sizes.block_size, pool_, wiring.listeners, moment) {}

PoolUse NativeLayout::use() const {
  const Bytes cached_pages = tree_.unheld_pages() * sizes_.page;
  const Bytes cached_states = tree_.unheld_states() * sizes_.saved_state;
  return {.pages = pool_.pages.used() - cached_pages,
          .states = pool_.slots.used() + pool_.saved_states.used() - cached_states,
          .cached = cached_pages + cached_states};
}

Match NativeLayout::probe(Occupant& waiting) {
  if (!reuses_prefixes()) return {};
  tree_.follow(waiting, std::min(waiting.known() - 1, waiting.longest_hit));
  return tree_.match(waiting.trail, hybrid());
}

bool NativeLayout::takes_state(const Reuse& match) const {
  if (!hybrid() || match.tokens == 0) return false;
  return match.loads() ? match.source == Reuse::Source::lower_tier : match.node->state_holders == 0;
}

Bytes NativeLayout::need(const Occupant& /*waiting*/, const Reuse& match, Tokens total) const {
  // The hit costs nothing from the first node on that somebody holds already.
  const Prefix* held = match.node;
  while (held != nullptr && held->holders == 0) {
    held = held->parent;
  }
  const Tokens shared = held == nullptr ? 0 : std::min(held->end(), match.on_device());
  return pages_for(std::max(total, match.on_device()) - shared) * sizes_.page + sizes_.slot +
         (takes_state(match) ? sizes_.saved_state : 0);
}

bool NativeLayout::admit(Occupant& waiting, const Reuse& match, Tokens total) {
  if (need(waiting, match, total) > available()) return false;
  if (reuses_prefixes() && wiring_->listeners.want<PrefixSought>()) {
    const std::vector<PageKey> keys =
        page_keys(waiting.known_text(), waiting.known() - 1, waiting.submission->cache_salt, sizes_.block_size);
    wiring_->listeners.send(PrefixSought{waiting, keys, match});
  }

  Holding& holding = waiting.holding;
  holding.tip = &tree_.root();
  if (match.on_device() > 0) {
    reuse(waiting, tree_.cut_at(*tree_.find(match.node->id), match.on_device()), hybrid() && !match.loads());
  }
  if (hybrid()) {
    make_room(sizes_.slot);
    holding.slot = pool_.slots.take();
  }
  return grow(waiting, total);
}

void NativeLayout::adopt(Occupant& resident, Tokens tokens, bool state) {
  Holding& holding = resident.holding;
  const Tokens shared = holding.tip->end();
  publish(resident, tokens);
  for (PrefixNode* node = holding.tip; node->end() > shared; node = node->above) {
    ++node->hits;
  }
  if (!state || !hybrid()) return;
  if (!holding.tip->has_state) {
    make_room(sizes_.saved_state);
    tree_.attach_state(*holding.tip, pool_.saved_states.take());
  }
  resume_from_tip(holding);
}

void NativeLayout::resume_from_tip(Holding& holding) {
  tree_.hold_state(*holding.tip);
  holding.resume = holding.tip;
}

bool NativeLayout::grow(Occupant& resident, Tokens total) {
  Holding& holding = resident.holding;
  if (total <= holding.room) return true;
  const Bytes wanted = pages_for(total - holding.room) * sizes_.page;
  if (wanted > available()) return false;
  make_room(wanted);
  for (; holding.room < total; holding.room += sizes_.block_size) {
    holding.pages.push_back(pool_.pages.take());
  }
  return true;
}

bool NativeLayout::can_rehouse(const Occupant& resident, Tokens total) const {
  const Holding& holding = resident.holding;
  const Prefix* held_by_others = holding.tip;
  while (held_by_others->parent != nullptr && held_by_others->holders == 1) {
    held_by_others = held_by_others->parent;
  }
  return (pages_for(total) - pages_for(holding.room - held_by_others->end())) * sizes_.page <= available();
}

void NativeLayout::rehouse(Occupant& resident, Tokens total) {
  release_pages(resident);
  resident.holding = {.slot = resident.holding.slot, .tip = &tree_.root(), .compacted_at = resident.computed};
  grow(resident, total);
}

bool NativeLayout::reserve_checkpoint(Occupant& resident) {
  if (sizes_.saved_state > available()) return false;
  make_room(sizes_.saved_state);
  resident.holding.saving = pool_.saved_states.take();
  return true;
}

bool NativeLayout::save_windows(Occupant& resident, Tokens position) {
  PrefixNode* node = node_ending_at(resident, position);
  if (node == nullptr || (!node->has_state && sizes_.saved_state > available())) return false;
  if (node->has_state) return true;
  make_room(sizes_.saved_state);
  tree_.attach_state(*node, pool_.saved_states.take());
  return true;
}

PrefixNode* NativeLayout::node_ending_at(const Occupant& resident, Tokens position) {
  PrefixNode& tip = *resident.holding.tip;
  return tip.end() < position ? nullptr : &tree_.cut_at(node_at(tip, position), position);
}

std::optional<SavedStateId> NativeLayout::state_to_restore(const Occupant& resident) const {
  const PrefixNode* node = resident.holding.resume;
  return node == nullptr ? std::nullopt : std::optional(node->state);
}

void NativeLayout::commit(Occupant& resident) {
  if (!reuses_prefixes()) return;
  end_resumption(resident.holding);
  publish(resident, resident.computed);
  settle_states(resident.holding);
}

void NativeLayout::publish(Occupant& resident, Tokens tokens) {
  const Holding& holding = resident.holding;
  tokens = std::min({tokens, resident.sparse_from, resident.awaits_token ? resident.known() - 1 : all_tokens});
  if (tokens < (holding.shared_pages + 1) * sizes_.block_size) return;
  if (holding.compacted_at > 0 || !resident.shares_pages) return;
  tree_.publish(resident, tokens / sizes_.block_size * sizes_.block_size);
}

void NativeLayout::settle_states(Holding& holding) {
  end_resumption(holding);
  if (const auto state = std::exchange(holding.saving, std::nullopt)) tree_.attach_state(*holding.tip, *state);
}

void NativeLayout::release(Occupant& resident) {
  Holding& holding = resident.holding;
  end_resumption(holding);
  if (holding.saving) pool_.saved_states.give_back(*holding.saving);  // Its step was run in vain.
  if (hybrid()) pool_.slots.give_back(holding.slot);
  release_pages(resident);
  holding = {};
}

PrefixNode* NativeLayout::node_to_pin(const Occupant& resident) const {
  // With recurrent layers, pages beyond the last state are of no use to anybody.
  PrefixNode* node = resident.holding.tip;
  while (hybrid() && node->above != nullptr && !node->has_state) {
    node = node->above;
  }
  return node->above == nullptr ? nullptr : node;
}

PrefixNode* NativeLayout::pin(const Occupant& resident, PinKey key, PinListener on_end) {
  PrefixNode* node = node_to_pin(resident);
  if (node != nullptr) pin_node(*node, key, std::move(on_end));
  return node;
}

void NativeLayout::pin_node(PrefixNode& node, PinKey key, PinListener on_end) {
  tree_.hold(node);
  if (hybrid()) tree_.hold_state(node);
  pins_.emplace(key, Pin{&node, std::move(on_end)});
  pins_by_node_.emplace(node.id, key);
}

void NativeLayout::move_pin(PinKey key, Time until) {
  auto pin = pins_.extract(key);
  pin.key().first = until;
  pins_by_node_.erase({pin.mapped().node->id, key});
  pins_by_node_.emplace(pin.mapped().node->id, pin.key());
  pins_.insert(std::move(pin));
}

bool NativeLayout::unpin_one(Time limit) {
  if (pins_.empty() || pins_.begin()->first.first > limit) return false;
  const PinKey key = pins_.begin()->first;
  unpin(key, key.first <= moment_->now ? HoldEnd::expired : HoldEnd::displaced);
  return true;
}

void NativeLayout::unpin(PinKey key, HoldEnd why) {
  const auto [node, on_end] = std::move(pins_.extract(key).mapped());
  pins_by_node_.erase({node->id, key});
  if (hybrid()) tree_.let_go_of_state(*node);
  tree_.let_go(*node);
  on_end(why);
}

void NativeLayout::reuse(Occupant& waiting, PrefixNode& node, bool resumes) {
  Holding& holding = waiting.holding;
  holding.tip = &node;
  holding.room = node.end();
  holding.shared_pages = pages_for(node.end());
  holding.pages.resize(holding.shared_pages);
  tree_.hold(node);
  if (resumes) resume_from_tip(holding);
  for (PrefixNode* on_path = &node; on_path->above != nullptr; on_path = on_path->above) {
    std::ranges::copy(on_path->pages, holding.pages.begin() + pages_for(on_path->start));
    ++on_path->hits;
  }
  tree_.touch(node);
  wiring_->listeners.send(PrefixHit{node, waiting});

  const auto served = pins_by_node_.lower_bound({node.id, {}});
  if (served != pins_by_node_.end() && served->first == node.id) unpin(served->second, HoldEnd::resumed);
}

void NativeLayout::release_pages(const Occupant& resident) {
  const Holding& holding = resident.holding;
  for (const PageId page : std::span(holding.pages).subspan(holding.shared_pages)) {
    pool_.pages.give_back(page);
  }
  if (holding.shared_pages == 0) return;
  tree_.touch(*holding.tip);
  tree_.let_go(*holding.tip);
  wiring_->listeners.send(PrefixReleased{*holding.tip, resident});
}

void NativeLayout::end_resumption(Holding& holding) {
  if (PrefixNode* node = std::exchange(holding.resume, nullptr)) tree_.let_go_of_state(*node);
}

void NativeLayout::make_room(Bytes bytes) {
  while (pool_.free() < bytes) {
    evict_for(bytes - pool_.free());
  }
}

const NativeLayout::Evicted& NativeLayout::evict_for(Bytes shortage) {
  const auto [node, pages] =
      choose_victim(wiring_->evictions.front(), shortage, tree_, Tier::device, sizes_.page, *moment_);
  evicted_.state = node.has_state ? std::optional(node.state) : std::nullopt;
  evicted_.pages.assign(node.pages.end() - pages, node.pages.end());
  tree_.evict(node, pages);
  return evicted_;
}

std::unique_ptr<Layout> make_native_layout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment) {
  return std::make_unique<NativeLayout>(sizes, wiring, moment);
}

}  // namespace serve::detail
