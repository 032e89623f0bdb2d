#pragma once
// What an eviction policy keeps about the nodes of the prefix tree.

#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <serve/policy/prefix.hpp>
#include <serve/policy/setup.hpp>

namespace serve {

/// What a node's pages and state take of the pool.
inline Bytes bytes_of(const Prefix& node, const Setup& setup) {
  return std::ssize(node.keys) * setup.page + (node.has_state ? setup.saved_state : 0);
}

/// A value for each node. Ids are used again, so set it when a node is new.
template <class T>
class ByNode {
 public:
  T& operator[](const Prefix& node) {
    if (number(node.id) >= std::ssize(values_)) values_.resize(number(node.id) + 1);
    return values_[number(node.id)];
  }

 private:
  std::vector<T> values_;
};

/// The evictable nodes, by a key and then by their last use. Each operation costs O(log n).
template <class Key>
class NodeOrder {
 public:
  /// For a node that has changed: places it by `key()` if it is evictable, and else takes it out.
  void update(const Prefix& node, const auto& key) {
    if (!node.evictable()) return erase(node);
    const Place place{key(), node.last_use, node.id};
    if (const std::optional<Place>& old = places_[node]) {
      if (!(*old < place) && !(place < *old)) return;
      nodes_.erase(*old);
    }
    nodes_.emplace_hint(nodes_.end(), place, &node);
    places_[node] = place;
  }

  void erase(const Prefix& node) {
    if (const auto place = std::exchange(places_[node], std::nullopt)) nodes_.erase(*place);
  }

  /// Both are null if there is none.
  const Prefix* first() const { return nodes_.empty() ? nullptr : nodes_.begin()->second; }
  const Prefix* first_from(const Key& key) const {
    const auto found = nodes_.lower_bound({key, 0, PrefixId{}});
    return found == nodes_.end() ? nullptr : found->second;
  }

  /// Those whose keys are from `low` to `high`, both included.
  std::vector<const Prefix*> between(const Key& low, const Key& high) const {
    std::vector<const Prefix*> found;
    for (auto at = nodes_.lower_bound({low, 0, PrefixId{}}); at != nodes_.end(); ++at) {
      if (high < std::get<0>(at->first)) break;
      found.push_back(at->second);
    }
    return found;
  }

 private:
  using Place = std::tuple<Key, std::uint64_t, PrefixId>;

  std::map<Place, const Prefix*> nodes_;
  ByNode<std::optional<Place>> places_;
};

}  // namespace serve
