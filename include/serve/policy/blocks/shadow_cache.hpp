#pragma once
// A prefix cache that holds no tokens and no memory, for a policy to try out its own settings on requests that it has
// seen.

#include <algorithm>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <serve/policy/cache.hpp>

namespace serve {

/// Serves prompts one at a time, with all of the pool but one slot to cache in, and saves states where the engine does
/// by default.
class ShadowCache {
 public:
  explicit ShadowCache(const Setup& setup) : setup_(&setup) {}

  /// Returns the tokens that were reused. `keys` are those of a PrefixSought. While the pool is overfull,
  /// `victim(evictable nodes)` names one, of which all goes that can.
  Tokens serve(std::span<const PageKey> keys, Time now, const auto& victim) {
    now_ = now;
    Prefix* resumed = root_.get();
    Prefix* tip = root_.get();
    while (!keys.empty() && by_first_key_.contains(keys.front())) {
      Prefix& node = *by_first_key_.at(keys.front());
      tip = &cut(node, std::ranges::mismatch(node.keys, keys).in1 - node.keys.begin());
      keys = keys.subspan(tip->keys.size());
      if (tip->has_state || setup_->slot == 0) resumed = tip;
    }
    const Tokens reused = resumed->end();
    touch(*resumed);
    if (tip != resumed) save_state(*tip);
    if (!keys.empty()) save_state(add(*tip, keys));
    while (bytes_ > setup_->capacity - setup_->slot) {
      evict(victim(evictable()));
    }
    return reused;
  }

 private:
  /// The tree owns its nodes, and `parent` is const only for policies.
  static Prefix& parent_of(const Prefix& node) { return const_cast<Prefix&>(*node.parent); }

  void touch(Prefix& node) {
    node.last_used = now_;
    node.last_use = ++uses_;
  }

  Prefix& adopt(Prefix node) {
    node.length = std::ssize(node.keys) * setup_->block_size;
    nodes_.push_back(std::make_unique<Prefix>(std::move(node)));
    return *(by_first_key_[nodes_.back()->keys.front()] = nodes_.back().get());
  }

  Prefix& add(Prefix& parent, std::span<const PageKey> keys) {
    ++parent.children;
    bytes_ += std::ssize(keys) * setup_->page;
    return adopt({.parent = &parent, .start = parent.end(), .keys = {keys.begin(), keys.end()}});
  }

  /// The node that ends after so many of this one's pages.
  Prefix& cut(Prefix& node, std::int64_t pages) {
    if (pages == std::ssize(node.keys)) return node;
    Prefix copy = node;
    copy.keys.resize(pages);
    copy.children = 1;
    copy.has_state = false;
    Prefix& upper = adopt(std::move(copy));
    node.keys.erase(node.keys.begin(), node.keys.begin() + pages);
    node.parent = &upper;
    node.start = upper.end();
    node.length -= upper.length;
    by_first_key_[node.keys.front()] = &node;
    return upper;
  }

  void save_state(Prefix& node) {
    node.has_state = setup_->slot > 0;
    bytes_ += node.has_state ? setup_->saved_state : 0;
    touch(node);
  }

  std::vector<const Prefix*> evictable() const {
    std::vector<const Prefix*> found;
    for (const auto& node : nodes_) {
      if (node->evictable()) found.push_back(node.get());
    }
    return found;
  }

  void evict(const Prefix& chosen) {
    Prefix& node = *by_first_key_.at(chosen.keys.front());
    if (std::exchange(node.has_state, false)) bytes_ -= setup_->saved_state;
    if (!node.pages_evictable()) return;
    bytes_ -= std::ssize(node.keys) * setup_->page;
    --parent_of(node).children;
    by_first_key_.erase(node.keys.front());
    nodes_.erase(std::ranges::find(nodes_, &node, &std::unique_ptr<Prefix>::get));
  }

  const Setup* setup_;
  std::unique_ptr<Prefix> root_ = std::make_unique<Prefix>();
  std::vector<std::unique_ptr<Prefix>> nodes_;
  std::unordered_map<PageKey, Prefix*> by_first_key_;  ///< A key stands for its whole prefix, so it needs no parent.
  Bytes bytes_ = 0;
  Time now_;
  std::uint64_t uses_ = 0;
};

}  // namespace serve
