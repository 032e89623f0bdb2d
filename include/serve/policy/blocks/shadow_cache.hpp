#pragma once
// A prefix cache that holds no tokens and no memory, for a policy to try out its own settings on requests that it has
// seen.

#include <algorithm>
#include <deque>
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
  /// `victim(evictable nodes)` names one, of which all goes that can. That list is made afresh for each eviction.
  Tokens serve(std::span<const PageKey> keys, Time now, const auto& victim) {
    return serve(
        keys, now, [](const Prefix& /*node*/, std::uint64_t /*age*/) {},
        [&]() -> const Prefix& { return victim(evictable()); });
  }

  /// The same for a caller that keeps the evictable nodes in an order of its own, as `changed(node, birth)` tells it
  /// of each change. `birth` counts the nodes made. One that has left is no longer evictable.
  Tokens serve(std::span<const PageKey> keys, Time now, const auto& changed, const auto& victim) {
    now_ = now;
    Prefix* resumed = root_.get();
    Prefix* tip = root_.get();
    while (!keys.empty()) {
      const auto found = by_first_key_.find(keys.front());
      if (found == by_first_key_.end()) break;
      Prefix& node = *found->second;
      tip = &cut(node, std::ranges::mismatch(node.keys, keys).in1 - node.keys.begin());
      keys = keys.subspan(tip->keys.size());
      if (tip->has_state || setup_->slot == 0) resumed = tip;
    }
    const Tokens reused = resumed->end();
    touch(*resumed);
    if (tip != resumed) save_state(*tip);
    if (!keys.empty()) save_state(add(*tip, keys));
    while (bytes_ > setup_->capacity - setup_->slot) {
      tell(changed);
      evict(victim());
    }
    tell(changed);
    return reused;
  }

 private:
  struct Node : Prefix {
    std::uint64_t birth = 0;
  };

  /// The tree owns its nodes, and `parent` is const only for policies.
  static Prefix& parent_of(const Prefix& node) { return const_cast<Prefix&>(*node.parent); }

  void touch(Prefix& node) {
    node.last_used = now_;
    node.last_use = ++uses_;
    changes_.push_back(&node);
  }

  void tell(const auto& changed) {
    for (const Prefix* node : changes_) {
      changed(*node, static_cast<const Node*>(node)->birth);
    }
    changes_.clear();
  }

  Prefix& adopt(Prefix node) {
    node.length = std::ssize(node.keys) * setup_->block_size;
    if (spare_.empty()) spare_.push_back(&nodes_.emplace_back(Node{{.id = static_cast<PrefixId>(nodes_.size() + 1)}}));
    Node& kept = *spare_.back();
    spare_.pop_back();
    node.id = kept.id;
    kept = {std::move(node), ++births_};
    by_first_key_[kept.keys.front()] = &kept;
    changes_.push_back(&kept);
    return kept;
  }

  Prefix& add(Prefix& parent, std::span<const PageKey> keys) {
    ++parent.children;
    changes_.push_back(&parent);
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
    changes_.push_back(&node);
    return upper;
  }

  void save_state(Prefix& node) {
    node.has_state = setup_->slot > 0;
    bytes_ += node.has_state ? setup_->saved_state : 0;
    touch(node);
  }

  std::vector<const Prefix*> evictable() const {
    std::vector<const Prefix*> found;
    for (const Node& node : nodes_) {
      if (node.evictable()) found.push_back(&node);
    }
    std::ranges::sort(found, {}, [](const Prefix* node) { return static_cast<const Node*>(node)->birth; });
    return found;
  }

  void evict(const Prefix& chosen) {
    Node& node = nodes_[number(chosen.id) - 1];
    if (std::exchange(node.has_state, false)) bytes_ -= setup_->saved_state;
    changes_.push_back(&node);
    if (!node.pages_evictable()) return;
    bytes_ -= std::ssize(node.keys) * setup_->page;
    --parent_of(node).children;
    changes_.push_back(std::exchange(node.parent, nullptr));
    by_first_key_.erase(node.keys.front());
    spare_.push_back(&node);
  }

  const Setup* setup_;
  std::unique_ptr<Node> root_ = std::make_unique<Node>();
  std::deque<Node> nodes_;  ///< By id, from 1.
  std::vector<Node*> spare_;
  std::uint64_t births_ = 0;
  std::vector<const Prefix*> changes_;                 ///< Of which the caller has not been told.
  std::unordered_map<PageKey, Prefix*> by_first_key_;  ///< A key stands for its whole prefix, so it needs no parent.
  Bytes bytes_ = 0;
  Time now_;
  std::uint64_t uses_ = 0;
};

}  // namespace serve
