#pragma once
// The prefix tree's edges, by hash. One array with linear probing, so that a look-up in a large tree misses the
// processor's cache once, where std::unordered_multimap misses it three or four times.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace serve::detail {

/// Keys must be well mixed, and several nodes may have the same one.
template <class Node>
class EdgeTable {
 public:
  /// A node under `key` that `is_wanted`, or null.
  Node* find(std::uint64_t key, const auto& is_wanted) const {
    std::size_t place = wrapped(key);
    while (edges_[place].node != nullptr && !(edges_[place].key == key && is_wanted(*edges_[place].node))) {
      place = wrapped(place + 1);
    }
    return edges_[place].node;
  }

  void insert(std::uint64_t key, Node& node) {
    if (2 * ++count_ > edges_.size()) grow();
    put({key, &node});
  }

  /// It must be there.
  void erase(std::uint64_t key, const Node& node) {
    std::size_t gap = wrapped(key);
    while (edges_[gap].node != &node) {
      gap = wrapped(gap + 1);
    }
    // A search stops at a gap, so each later edge that was put there past this one moves back.
    for (std::size_t place = wrapped(gap + 1); edges_[place].node != nullptr; place = wrapped(place + 1)) {
      if (wrapped(place - edges_[place].key) >= wrapped(place - gap)) edges_[std::exchange(gap, place)] = edges_[place];
    }
    edges_[gap] = {};
    --count_;
  }

 private:
  struct Edge {
    std::uint64_t key = 0;
    Node* node = nullptr;
  };

  std::size_t wrapped(std::uint64_t place) const { return place & (edges_.size() - 1); }

  void put(const Edge& edge) {
    std::size_t place = wrapped(edge.key);
    while (edges_[place].node != nullptr) {
      place = wrapped(place + 1);
    }
    edges_[place] = edge;
  }

  void grow() {
    for (const Edge& edge : std::exchange(edges_, std::vector<Edge>(2 * edges_.size()))) {
      if (edge.node != nullptr) put(edge);
    }
  }

  std::vector<Edge> edges_ = std::vector<Edge>(16);  ///< A power of two of them, at most half in use.
  std::size_t count_ = 0;
};

}  // namespace serve::detail
