#pragma once
#include <set>

#include <serve/policy/blocks/queues.hpp>

namespace serve {

/// Prefix reuse by S3-FIFO: a small queue weeds out what is never reused, and a main one keeps the rest.
/// Yang et al., "FIFO Queues are All You Need for Cache Eviction", SOSP 2023, as libCacheSim has it: until the first
/// eviction, what overflows the small queue enters the main one. A hit counts for the node at which it ends.
class S3Fifo {
 public:
  using Events = Listen<PrefixSought, PrefixInserted, PrefixHit, Finished>;

  double small = 0.1;
  double ghost = 0.9;
  int promotion = 2;

  auto parts() { return std::tie(queues_); }
  void declare(Parameters& p) {
    p.add("small", small, "the small queue's share of the pool").between(0, 1);
    p.add("ghost", ghost, "how much that has left the small queue is remembered, in pools").between(0, 100);
    p.add("promotion", promotion, "hits that take a node from the small queue to the main one").at_least(1);
  }
  void start(Setup& setup) { setup_ = &setup; }

  Eviction evict(const Shortage& /*shortage*/) {
    has_evicted_ = true;
    const bool main_overflows = queues_.bytes(main_queue) > queues_.capacity() - share(small);
    const Prefix* victim = main_overflows ? from_main() : nullptr;
    if (victim == nullptr) victim = from_small();
    return Eviction::all_of(victim != nullptr ? *victim : *from_main());
  }

  void on(const PrefixSought& event) {
    if (ghosts_.take(event, setup_->block_size) > 0) returning_.insert(event.request.id);
  }
  void on(const PrefixInserted& event) {
    const bool warming = !has_evicted_ && queues_.bytes(small_queue) >= share(small);
    queues_.push(event.node, returning_.erase(event.request.id) > 0 || warming ? main_queue : small_queue);
  }
  void on(const PrefixHit& event) { queues_.set_marks(event.node, queues_[event.node].marks + 1); }
  void on(const Finished& event) { returning_.erase(event.request.id); }

 private:
  static constexpr int small_queue = 0;
  static constexpr int main_queue = 1;
  static constexpr int most_marks = 3;  // The clock has two bits.

  /// Of the pool, in whole pages.
  Bytes share(double part) const {
    const Bytes pages = queues_.capacity() / setup_->page;
    return static_cast<Bytes>(part * static_cast<double>(pages)) * setup_->page;
  }

  const Prefix* from_small() {
    while (const Prefix* node = queues_.front(small_queue)) {
      if (queues_[*node].marks >= promotion) {
        queues_.push(*node, main_queue);
        continue;
      }
      if (node->pages_evictable()) ghosts_.add(*node, queues_[*node].bytes);
      ghosts_.shrink_to(share(ghost));
      return node;
    }
    return nullptr;
  }

  const Prefix* from_main() {
    const Prefix* node = nullptr;
    while ((node = queues_.front(main_queue)) != nullptr && queues_[*node].marks > 0) {
      queues_.push(*node, main_queue, std::min(queues_[*node].marks, most_marks) - 1);
    }
    return node;
  }

  const Setup* setup_ = nullptr;
  NodeQueues queues_;
  Ghosts ghosts_;
  std::set<RequestId> returning_;  ///< Those that are about to bring a ghost back.
  bool has_evicted_ = false;
};

}  // namespace serve
