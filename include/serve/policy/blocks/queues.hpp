#pragma once
// For classic eviction policies, which think of independent objects in queues. Here an object is a node, whose size is
// that of its pages and its state, and which keeps its place in line for as long as it cannot be evicted.

#include <algorithm>
#include <unordered_map>

#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/cache.hpp>

namespace serve {

/// Numbered queues of nodes. Name it in the policy's `parts()`, and `push` every node that is inserted. Both halves of
/// a split node keep its place, and a node that has been evicted leaves once the policy has been told.
class NodeQueues {
 public:
  using Events = Listen<PrefixSplit, PrefixReleased, PrefixChanged, PrefixEvicted>;

  struct Entry {
    int queue = 0;
    int marks = 0;           ///< The policy's own count.
    Time since;              ///< The node's last use when it was pushed.
    std::uint64_t turn = 0;  ///< Its place in line.
    Bytes bytes = 0;         ///< What a running request adds to a node counts once it lets go.
  };

  void start(Setup& setup) { setup_ = &setup; }

  /// The most that can be cached while a request runs.
  Bytes capacity() const { return setup_->capacity - setup_->slot - setup_->page; }
  Bytes bytes(int queue) const { return queue < std::ssize(totals_) ? totals_[queue] : 0; }
  const Entry& operator[](const Prefix& node) { return entries_[node]; }
  void set_marks(const Prefix& node, int marks) { entries_[node].marks = marks; }

  /// Puts a node at the back of a queue, from wherever it was.
  void push(const Prefix& node, int queue, int marks = 0) {
    resize(node, 0);
    entries_[node] = {.queue = queue, .marks = marks, .since = node.last_used, .turn = ++turns_};
    refresh(node);
  }

  /// The first of a queue that can be evicted; null if none can.
  const Prefix* front(int queue) {
    const Prefix* node = evictable_.first_from({queue, 0});
    return node != nullptr && entries_[*node].queue == queue ? node : nullptr;
  }

  void on(const PrefixSplit& event) {
    Entry inherited = entries_[event.lower];
    inherited.bytes = 0;
    entries_[event.upper] = inherited;
    refresh(event.upper);
  }
  void on(const PrefixReleased& event) {
    for (const Prefix* node = &event.node; node->parent != nullptr; node = node->parent) {
      resize(*node, bytes_of(*node, *setup_));
    }
  }
  void on(const PrefixChanged& event) { refresh(event.node); }
  void on(const PrefixEvicted& event) {
    resize(event.node, 0);
    evictable_.erase(event.node);
  }

 private:
  void resize(const Prefix& node, Bytes bytes) {
    Entry& entry = entries_[node];
    if (entry.queue >= std::ssize(totals_)) totals_.resize(entry.queue + 1);
    totals_[entry.queue] += bytes - std::exchange(entry.bytes, bytes);
  }

  void refresh(const Prefix& node) {
    resize(node, bytes_of(node, *setup_));
    evictable_.update(node, [&] { return std::pair{entries_[node].queue, entries_[node].turn}; });
  }

  const Setup* setup_ = nullptr;
  ByNode<Entry> entries_;
  NodeOrder<std::pair<int, std::uint64_t>> evictable_;
  std::vector<Bytes> totals_;
  std::uint64_t turns_ = 0;
};

/// Nodes that have been evicted, oldest first, each known by the key of its first page.
class Ghosts {
 public:
  Bytes bytes() const { return bytes_; }

  void add(const Prefix& node, Bytes bytes) {
    take(node.keys.front());
    order_[++turns_] = {node.keys.front(), bytes};
    turns_of_[node.keys.front()] = turns_;
    bytes_ += bytes;
  }

  /// Forgets the ghost, and returns its size: 0 if there is none.
  Bytes take(PageKey key) {
    const auto turn = turns_of_.extract(key);
    const Bytes bytes = turn ? order_.extract(turn.mapped()).mapped().second : 0;
    bytes_ -= bytes;
    return bytes;
  }

  /// The same for the ghost that begins where the request leaves the tree.
  Bytes take(const PrefixSought& sought, Tokens block_size) {
    const Tokens page = sought.match.known_path / block_size;
    return page < std::ssize(sought.keys) ? take(sought.keys[page]) : 0;
  }

  void shrink_to(Bytes bytes) {
    while (bytes_ > std::max<Bytes>(bytes, 0)) {
      take(order_.begin()->second.first);
    }
  }

 private:
  std::map<std::uint64_t, std::pair<PageKey, Bytes>> order_;
  std::unordered_map<PageKey, std::uint64_t> turns_of_;
  std::uint64_t turns_ = 0;
  Bytes bytes_ = 0;
};

}  // namespace serve
