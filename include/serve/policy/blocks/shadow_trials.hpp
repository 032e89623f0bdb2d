#pragma once
// Tunes one parameter of an order of eviction, by replaying the requests seen so far under each of its values.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include <serve/policy/blocks/shadow_cache.hpp>

namespace serve {

/// `Order` has `update(node, setup, turn)`, which hears of each change to a node, and `victim(value)`.
template <class Order>
class ShadowTrials {
 public:
  /// `setup` must outlive it, and there must be a value.
  ShadowTrials(const Setup& setup, std::span<const double> values) : setup_(&setup) {
    for (const double value : values) {
      trials_.push_back({value, ShadowCache(setup)});
    }
  }

  /// `keys` are those of a PrefixSought.
  void record(std::span<const PageKey> keys, Time time) {
    seen_.push_back({{keys.begin(), keys.end()}, time});
    pages_ += std::ssize(keys) + 1;
  }

  std::int64_t requests() const { return std::ssize(seen_); }
  std::int64_t pages() const { return pages_; }  ///< The keys that it keeps, and one for each request.

  /// Serves up to `count` requests over all trials, so that best() has less to do. One trial goes on until it has
  /// caught up, which keeps it in the processor's cache.
  void replay(std::int64_t count) {
    for (std::size_t turn = 0; turn < trials_.size(); ++turn, current_ = (current_ + 1) % trials_.size()) {
      Trial& trial = trials_[current_];
      const auto changed = [&](const Prefix& node, std::uint64_t birth) { trial.order.update(node, *setup_, birth); };
      const auto victim = [&]() -> const Prefix& { return trial.order.victim(trial.value); };
      for (; trial.served < seen_.size(); ++trial.served) {
        if (count-- == 0) return;
        trial.hits += trial.cache.serve(seen_[trial.served].keys, seen_[trial.served].time, changed, victim);
      }
    }
  }

  /// The first value with the most hits.
  double best() {
    replay(std::ssize(trials_) * requests());
    return std::ranges::max_element(trials_, {}, &Trial::hits)->value;
  }

 private:
  struct Trial {
    double value;
    ShadowCache cache;
    Order order;
    std::size_t served = 0;
    Tokens hits = 0;
  };

  struct Seen {
    std::vector<PageKey> keys;
    Time time;
  };

  const Setup* setup_;
  std::deque<Trial> trials_;
  std::size_t current_ = 0;
  std::vector<Seen> seen_;
  std::int64_t pages_ = 0;
};

}  // namespace serve
