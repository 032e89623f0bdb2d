#pragma once
#include <set>

#include <serve/policy/blocks/queues.hpp>

namespace serve {

/// Prefix reuse by ARC, which learns how to divide the pool between what was used once and what was used again.
/// Megiddo and Modha, "ARC: A Self-Tuning, Low Overhead Replacement Cache", FAST 2003, with bytes in place of its
/// counts of equal pages. A hit counts for the node at which it ends.
class Arc {
 public:
  using Events = Listen<PrefixSought, PrefixInserted, PrefixHit, Finished>;

  auto parts() { return std::tie(queues_); }
  void start(Setup& setup) { block_size_ = setup.block_size; }

  Eviction evict(const Shortage& /*shortage*/) {
    const auto once_bytes = static_cast<double>(queues_.bytes(once));
    const bool too_many = once_bytes > target_ || (once_bytes == target_ && last_ghost_was_frequent_);
    int queue = too_many ? once : again;
    if (queues_.front(queue) == nullptr) queue = 1 - queue;
    const Prefix& victim = *queues_.front(queue);
    if (victim.pages_evictable()) ghosts_[queue].add(victim, queues_[victim].bytes);
    return Eviction::all_of(victim);
  }

  void on(const PrefixSought& event) {
    last_ghost_was_frequent_ = false;
    for (const int queue : {once, again}) {
      const auto own = static_cast<double>(ghosts_[queue].bytes());
      const auto size = static_cast<double>(ghosts_[queue].take(event, block_size_));
      if (size == 0) continue;
      const double step = size * std::max(static_cast<double>(ghosts_[1 - queue].bytes()) / own, 1.0);
      target_ = std::clamp(target_ + (queue == once ? step : -step), 0.0, static_cast<double>(queues_.capacity()));
      last_ghost_was_frequent_ = queue == again;
      returning_.insert(event.request.id);
    }
  }

  /// What was used once may fill one pool with its ghosts, and everything together two.
  void on(const PrefixInserted& event) {
    queues_.push(event.node, returning_.erase(event.request.id) > 0 ? again : once);
    const Bytes pool = queues_.capacity();
    ghosts_[once].shrink_to(pool - queues_.bytes(once));
    ghosts_[again].shrink_to(2 * pool - queues_.bytes(once) - queues_.bytes(again) - ghosts_[once].bytes());
  }

  void on(const PrefixHit& event) { queues_.push(event.node, again); }
  void on(const Finished& event) { returning_.erase(event.request.id); }

 private:
  static constexpr int once = 0;   // The paper's T1, whose ghosts are B1.
  static constexpr int again = 1;  // T2 and B2.

  Tokens block_size_ = 0;
  NodeQueues queues_;
  Ghosts ghosts_[2];
  double target_ = 0;  ///< The paper's p: how many bytes `once` should have.
  bool last_ghost_was_frequent_ = false;
  std::set<RequestId> returning_;  ///< Those that are about to bring a ghost back.
};

}  // namespace serve
