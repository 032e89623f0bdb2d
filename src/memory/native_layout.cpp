// Pages and states of their true sizes, from one budget, with a radix tree for prefix reuse.

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include <serve/memory/layout.hpp>
#include <serve/memory/pool.hpp>
#include <serve/memory/prefix_tree.hpp>

#include "src/policy/timed.hpp"

namespace serve::detail {
namespace {

class NativeLayout final : public Layout {
 public:
  NativeLayout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment)
      : sizes_(sizes),
        wiring_(&wiring),
        moment_(&moment),
        pool_(sizes),
        tree_(sizes.block_size, pool_, wiring.listeners, moment) {}

  Bytes capacity() const override { return sizes_.budget; }
  Bytes page() const override { return sizes_.page; }
  Bytes slot() const override { return sizes_.slot; }

  PoolUse use() const override {
    const Bytes cached_pages = tree_.unheld_pages() * sizes_.page;
    const Bytes cached_states = tree_.unheld_states() * sizes_.saved_state;
    return {.pages = pool_.pages.used() - cached_pages,
            .states = pool_.slots.used() + pool_.saved_states.used() - cached_states,
            .cached = cached_pages + cached_states};
  }

  Match probe(Occupant& waiting) const override {
    if (!reuses_prefixes()) return {};
    const auto text = std::span(waiting.text).first(std::min(waiting.known() - 1, waiting.longest_hit));
    return tree_.match(text, waiting.submission->cache_salt, hybrid());
  }

  Bytes need(const Occupant& /*waiting*/, const Match& match, Tokens total) const override {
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

  bool admit(Occupant& waiting, const Match& match, Tokens total) override {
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

  bool grow(Occupant& resident, Tokens total) override {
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

  bool can_rehouse(const Occupant& resident, Tokens total) const override {
    const Holding& holding = resident.holding;
    const Prefix* held_by_others = holding.tip;
    while (held_by_others->parent != nullptr && held_by_others->holders == 1) {
      held_by_others = held_by_others->parent;
    }
    return (pages_for(total) - pages_for(holding.room - held_by_others->end())) * sizes_.page <= available();
  }

  void rehouse(Occupant& resident, Tokens total) override {
    release_pages(resident);
    resident.holding = {.slot = resident.holding.slot, .tip = &tree_.root(), .thinned_at = resident.computed};
    grow(resident, total);
  }

  bool reserve_checkpoint(Occupant& resident) override {
    if (sizes_.saved_state > available()) return false;
    make_room(sizes_.saved_state);
    resident.holding.saving = pool_.saved_states.take();
    return true;
  }

  std::optional<SavedStateId> state_to_restore(const Occupant& resident) const override {
    const PrefixNode* node = resident.holding.resume;
    return node == nullptr ? std::nullopt : std::optional(node->state);
  }

  void commit(Occupant& resident) override {
    Holding& holding = resident.holding;
    if (!reuses_prefixes() || holding.thinned_at > 0) return;
    end_resumption(holding);
    if (resident.computed >= holding.tip->end() + sizes_.block_size) {
      tree_.publish(resident, resident.computed / sizes_.block_size * sizes_.block_size);
    }
    if (const auto state = std::exchange(holding.saving, std::nullopt)) tree_.attach_state(*holding.tip, *state);
  }

  void release(Occupant& resident) override {
    Holding& holding = resident.holding;
    end_resumption(holding);
    if (hybrid()) pool_.slots.give_back(holding.slot);
    release_pages(resident);
    holding = {};
  }

  void pin(const Occupant& resident, Time until) override {
    // With recurrent layers, pages beyond the last state are of no use to anybody.
    PrefixNode* node = resident.holding.tip;
    while (hybrid() && node->above != nullptr && !node->has_state) {
      node = node->above;
    }
    if (node->above == nullptr) return;
    tree_.hold(*node);
    if (hybrid()) tree_.hold_state(*node);
    pins_.emplace(until, node);
  }

  bool unpin_one(Time limit) override {
    if (pins_.empty() || pins_.begin()->first > limit) return false;
    unpin(pins_.begin());
    return true;
  }

  void collect(Vacated& vacated) override { pool_.collect(vacated); }

 private:
  using Pins = std::multimap<Time, PrefixNode*>;

  bool hybrid() const { return sizes_.slot > 0; }
  bool reuses_prefixes() const { return !wiring_->evictions.empty(); }
  std::int64_t pages_for(Tokens tokens) const { return ceil_div(tokens, sizes_.block_size); }

  /// Has a request that is being admitted start from the end of `node`.
  void reuse(Occupant& waiting, PrefixNode& node) {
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

    const auto served = std::ranges::find(pins_, &node, &Pins::value_type::second);
    if (served != pins_.end()) unpin(served);
  }

  void release_pages(const Occupant& resident) {
    const Holding& holding = resident.holding;
    for (const PageId page : std::span(holding.pages).subspan(holding.shared_pages)) {
      pool_.pages.give_back(page);
    }
    if (holding.shared_pages == 0) return;
    tree_.touch(*holding.tip);
    tree_.let_go(*holding.tip);
    wiring_->listeners.send(PrefixReleased{*holding.tip, resident});
  }

  void end_resumption(Holding& holding) {
    if (PrefixNode* node = std::exchange(holding.resume, nullptr)) tree_.let_go_of_state(*node);
  }

  void unpin(Pins::iterator pin) {
    if (hybrid()) tree_.let_go_of_state(*pin->second);
    tree_.let_go(*pin->second);
    pins_.erase(pin);
  }

  /// Evicts until `bytes` are free. They must be available.
  void make_room(Bytes bytes) {
    while (pool_.free() < bytes) {
      const Shortage shortage{bytes - pool_.free(), moment_->now};
      const Eviction eviction = timed(moment_->cache_time, [&] { return wiring_->evictions.front().call(shortage); });
      evict(eviction, shortage);
    }
  }

  void evict(const Eviction& eviction, const Shortage& shortage) {
    using Kind = Eviction::Kind;
    const auto require = [&](bool holds, std::string_view rule) {
      if (holds) return;
      const std::string message = fmt::format("chose to evict node {}, {}", number(eviction.node()), rule);
      break_rule(wiring_->evictions.front().policy, *moment_, message);
    };
    PrefixNode* node = tree_.find(eviction.node());
    require(node != nullptr, "which is not in the prefix tree");
    if (eviction.kind() == Kind::state || (eviction.kind() == Kind::enough && node->state_evictable())) {
      require(node->state_evictable(), "whose state is absent or in use");
      tree_.drop_state(*node);
      return;
    }
    require(node->pages_evictable(), "which is in use or is not a leaf");
    std::int64_t pages = std::ssize(node->pages);
    if (eviction.kind() == Kind::enough) pages = ceil_div(shortage.bytes, sizes_.page);
    if (eviction.kind() == Kind::tail) pages = pages_for(eviction.tokens());
    require(pages > 0, "but none of its tokens");
    tree_.drop_tail(*node, pages);
  }

  PoolSizes sizes_;
  const Wiring* wiring_;
  Moment* moment_;
  Pool pool_;
  PrefixTree tree_;
  Pins pins_;
};

}  // namespace

std::unique_ptr<Layout> make_native_layout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment) {
  return std::make_unique<NativeLayout>(sizes, wiring, moment);
}

}  // namespace serve::detail
