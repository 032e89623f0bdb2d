#include "src/memory/native_layout.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <serve/core/moment.hpp>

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

Match NativeLayout::probe(Occupant& waiting) const {
  if (!reuses_prefixes()) return {};
  const auto text = std::span(waiting.text).first(std::min(waiting.known() - 1, waiting.longest_hit));
  return tree_.match(text, waiting.submission->cache_salt, hybrid());
}

Bytes NativeLayout::need(const Occupant& /*waiting*/, const Match& match, Tokens total) const {
  // The hit costs nothing from the first node on that somebody holds already.
  const Prefix* held = match.node;
  while (held != nullptr && held->holders == 0) {
    held = held->parent;
  }
  const Tokens shared = held == nullptr ? 0 : std::min(held->end(), match.tokens);
  const bool takes_state = hybrid() && match.tokens > 0 && match.node->state_holders == 0;
  return pages_for(std::max(total, match.tokens) - shared) * sizes_.page + sizes_.slot +
         (takes_state ? sizes_.saved_state : 0);
}

bool NativeLayout::admit(Occupant& waiting, const Match& match, Tokens total) {
  if (need(waiting, match, total) > available()) return false;
  if (reuses_prefixes() && wiring_->listeners.want<PrefixSought>()) {
    const auto text = std::span(waiting.text).first(waiting.known() - 1);
    const std::vector<PageKey> keys = page_keys(text, waiting.submission->cache_salt, sizes_.block_size);
    wiring_->listeners.send(PrefixSought{waiting, keys, match});
  }

  Holding& holding = waiting.holding;
  holding.tip = &tree_.root();
  if (match.tokens > 0) reuse(waiting, tree_.cut_at(*tree_.find(match.node->id), match.tokens));
  if (hybrid()) {
    make_room(sizes_.slot);
    holding.slot = pool_.slots.take();
  }
  return grow(waiting, total);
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
  PrefixNode* node = resident.holding.tip;
  if (node->end() < position) return nullptr;
  while (node->start >= position) {
    node = node->above;
  }
  return &tree_.cut_at(*node, position);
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

void NativeLayout::pin(const Occupant& resident, Time until) {
  if (PrefixNode* node = node_to_pin(resident)) pin_node(*node, until, {});
}

void NativeLayout::pin_node(PrefixNode& node, Time until, std::function<void()> on_end) {
  tree_.hold(node);
  if (hybrid()) tree_.hold_state(node);
  pins_by_node_.emplace(std::pair{node.id, until}, pins_.emplace(until, Pin{&node, std::move(on_end)}));
}

bool NativeLayout::unpin_one(Time limit) {
  if (pins_.empty() || pins_.begin()->first > limit) return false;
  unpin(pins_.begin());
  return true;
}

/// It has to be the first of its node's pins.
void NativeLayout::unpin(Pins::iterator pin) {
  auto& [node, on_end] = pin->second;
  if (hybrid()) tree_.let_go_of_state(*node);
  tree_.let_go(*node);
  if (on_end) on_end();
  pins_by_node_.erase(pins_by_node_.lower_bound({node->id, pin->first}));
  pins_.erase(pin);
}

void NativeLayout::reuse(Occupant& waiting, PrefixNode& node) {
  Holding& holding = waiting.holding;
  holding.tip = &node;
  holding.room = node.end();
  holding.shared_pages = pages_for(node.end());
  holding.pages.resize(holding.shared_pages);
  tree_.hold(node);
  if (hybrid()) {
    tree_.hold_state(node);
    holding.resume = &node;
  }
  for (PrefixNode* on_path = &node; on_path->above != nullptr; on_path = on_path->above) {
    std::ranges::copy(on_path->pages, holding.pages.begin() + pages_for(on_path->start));
    ++on_path->hits;
  }
  tree_.touch(node);
  wiring_->listeners.send(PrefixHit{node, waiting});

  const auto served = pins_by_node_.lower_bound({node.id, Time{}});
  if (served != pins_by_node_.end() && served->first.first == node.id) unpin(served->second);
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
  using Kind = Eviction::Kind;
  const auto& policy = wiring_->evictions.front();
  const Eviction eviction = timed(moment_->cache_time, [&] { return policy.call({shortage, moment_->now}); });
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds)
      break_rule(policy.policy, *moment_, fmt::format("chose to evict node {}, {}", number(eviction.node()), rule));
  };
  PrefixNode* node = tree_.find(eviction.node());
  require(node != nullptr, "which is not in the prefix tree");
  evicted_.pages.clear();
  evicted_.state = node->has_state ? std::optional(node->state) : std::nullopt;

  if (eviction.kind() == Kind::state || (eviction.kind() == Kind::enough && node->state_evictable())) {
    require(node->state_evictable(), "whose state is absent or in use");
    tree_.drop_state(*node);
    return evicted_;
  }
  require(node->pages_evictable(), "which is in use or is not a leaf");
  std::int64_t pages = std::ssize(node->pages);
  if (eviction.kind() == Kind::enough) pages = std::min(pages, ceil_div(shortage, sizes_.page));
  if (eviction.kind() == Kind::tail) pages = std::min(pages, pages_for(eviction.tokens()));
  require(pages > 0, "but none of its tokens");
  evicted_.pages.assign(node->pages.end() - pages, node->pages.end());
  tree_.drop_tail(*node, pages);
  return evicted_;
}

std::unique_ptr<Layout> make_native_layout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment) {
  return std::make_unique<NativeLayout>(sizes, wiring, moment);
}

}  // namespace serve::detail
