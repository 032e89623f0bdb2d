#pragma once
#include <algorithm>
#include <limits>

#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/cache.hpp>

namespace serve {

/// Prefix reuse, evicting what will be needed last: a yardstick, since no server knows the requests to come.
/// Belady, "A Study of Replacement Algorithms for a Virtual-Storage Computer", 1966. That is optimal for objects of one
/// size in a fixed order. Here states are larger than pages and a scheduler may reorder, so this is no bound.
class BeladyOracle {
 public:
  static constexpr bool oracle = true;
  using Events = Listen<PrefixForeseen, PrefixSought, Finished, PrefixChanged, PrefixEvicted>;

  void start(Setup& setup) { setup_ = &setup; }

  Eviction evict(const Shortage& shortage) {
    const Prefix& node = *candidates_.first();
    if (setup_->slot > 0) return Eviction::enough_of(node);
    // A leaf's earlier pages may be needed sooner than its last.
    const Turn last = next_use(node.keys.back());
    const std::int64_t most = std::min(ceil_div(shortage.bytes, setup_->page), std::ssize(node.keys));
    std::int64_t pages = 1;
    while (pages < most && next_use(node.keys.rbegin()[pages]) == last) {
      ++pages;
    }
    return Eviction::tail(node, pages * setup_->block_size);
  }

  void on(const PrefixForeseen& event) {
    turns_[event.request] = std::ssize(served_);
    for (const PageKey key : event.keys) {
      uses_.emplace_back(key, std::ssize(served_));
    }
    served_.push_back(false);
    sorted_ = false;
  }
  void on(const PrefixSought& event) { strike_off(event.request); }
  void on(const Finished& event) { strike_off(event.request); }
  void on(const PrefixChanged& event) { rank(event.node); }
  void on(const PrefixEvicted& event) { candidates_.erase(event.node); }

 private:
  /// A request's place in the future.
  using Turn = std::int64_t;
  static constexpr Turn no_turn = std::numeric_limits<Turn>::max();

  Turn next_use(PageKey key) const {
    auto use = std::ranges::lower_bound(uses_, std::pair{key, first_unserved_});
    while (use != uses_.end() && use->first == key && served_[use->second]) {
      ++use;
    }
    return use != uses_.end() && use->first == key ? use->second : no_turn;
  }

  void rank(const Prefix& node) {
    const bool can_serve = node.has_state || setup_->slot == 0;
    candidates_.update(node, [&] { return -(can_serve ? next_use(node.keys.back()) : no_turn); });
  }

  void rank_again(Turn first, Turn last) {
    for (const Prefix* node : candidates_.between(-last, -first)) {
      rank(*node);
    }
  }

  void strike_off(const Request& request) {
    if (!std::exchange(sorted_, true)) {
      std::ranges::sort(uses_);
      rank_again(0, no_turn);  // What an earlier run has left.
    }
    const auto turn = turns_.extract(request.id);
    if (!turn) return;
    served_[turn.mapped()] = true;
    while (first_unserved_ < std::ssize(served_) && served_[first_unserved_]) {
      ++first_unserved_;
    }
    rank_again(turn.mapped(), turn.mapped());
  }

  const Setup* setup_ = nullptr;
  std::map<RequestId, Turn> turns_;  ///< Of those still to be served.
  std::vector<bool> served_;         ///< By turn.
  Turn first_unserved_ = 0;
  std::vector<std::pair<PageKey, Turn>> uses_;
  bool sorted_ = true;
  NodeOrder<Turn> candidates_;  ///< By next use, negated.
};

}  // namespace serve
