#pragma once
#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/blocks/shadow_cache.hpp>

namespace serve {

/// Prefix reuse that weighs recency against the arithmetic that a node saves for its bytes, for hybrid models.
/// Pan et al., "Marconi: Prefix Caching for the Era of Hybrid LLMs", MLSys 2025. Operations are counted for our model,
/// not for the paper's Mamba. Both terms are scaled over all candidates, so an eviction takes time in proportion to
/// them.
class Marconi {
 public:
  using Events = Listen<PrefixSought, Stepped, PrefixChanged, PrefixEvicted>;

  double alpha = 0;
  int bootstrap = 5;

  void declare(Parameters& p) {
    p.add("alpha", alpha, "the weight of saved arithmetic, until it is tuned; 0 is LRU").at_least(0);
    p.add("bootstrap", bootstrap, "tunes after this many times the requests before the first eviction; 0 never")
        .between(0, 1000);
  }
  void measure(Measurements& m) { m.counter("alpha", alpha); }
  void start(Setup& setup) { setup_ = &setup; }

  Eviction evict(const Shortage& /*shortage*/) {
    if (tune_at_ == 0) tune_at_ = (1 + bootstrap) * std::ssize(seen_);
    return Eviction::all_of(least_useful(evictable_.between(0, 0), alpha));
  }

  void on(const PrefixSought& event) {
    if (bootstrap == 0 || tuned_ || event.request.preemptions > 0) return;
    seen_.push_back({{event.keys.begin(), event.keys.end()}, now_});
    seen_pages_ += std::ssize(event.keys) + 1;
    if (std::ssize(seen_) == tune_at_ || seen_pages_ > most_seen_pages) tune();
  }
  void on(const Stepped& event) { now_ = event.start + event.duration; }
  void on(const PrefixChanged& event) {
    evictable_.update(event.node, [] { return 0; });
  }
  void on(const PrefixEvicted& event) { evictable_.erase(event.node); }

 private:
  static constexpr std::int64_t most_seen_pages = 1 << 25;  // 256 MiB of keys

  struct Seen {
    std::vector<PageKey> keys;
    Time time;
  };

  /// Operations for each byte. Pages with no state after them save a hybrid nothing.
  double efficiency(const Prefix& node) const {
    if (setup_->slot > 0 && !node.has_state) return 0;
    const double mean_position = static_cast<double>(node.start + node.end()) / 2;
    const double saved = node.length * (setup_->token_operations + setup_->pair_operations * mean_position);
    return saved / static_cast<double>(bytes_of(node, *setup_));
  }

  const Prefix& least_useful(std::vector<const Prefix*> nodes, double weight) const {
    const auto is_fork = [](const Prefix* node) { return node->children > 1; };
    if (!std::ranges::all_of(nodes, is_fork)) std::erase_if(nodes, is_fork);
    const auto scaled = [&](const auto& value) {
      std::vector<double> values(nodes.size());
      std::ranges::transform(nodes, values.begin(), value);
      const auto [low, high] = std::ranges::minmax(values);
      for (double& each : values) {
        each = high > low ? (each - low) / (high - low) : 0;
      }
      return values;
    };
    std::vector<double> utility = scaled([](const Prefix* node) { return seconds(node->last_used); });
    const std::vector<double> savings = scaled([&](const Prefix* node) { return efficiency(*node); });
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      utility[i] += weight * savings[i];
    }
    return *nodes[std::ranges::min_element(utility) - utility.begin()];
  }

  /// Replays all that it has seen under each alpha of 0, 0.1 .. 2, and keeps the first with the most hits.
  void tune() {
    Tokens most = -1;
    for (int tenths = 0; tenths <= 20; ++tenths) {
      const auto victim = [&](auto nodes) -> const Prefix& { return least_useful(std::move(nodes), tenths / 10.0); };
      ShadowCache cache(*setup_);
      Tokens hits = 0;
      for (const Seen& request : seen_) {
        hits += cache.serve(request.keys, request.time, victim);
      }
      if (hits > most) alpha = tenths / 10.0;
      most = std::max(most, hits);
    }
    seen_.clear();
    tuned_ = true;
  }

  const Setup* setup_ = nullptr;
  NodeOrder<int> evictable_;  ///< All under the key 0, and so by last use.
  std::vector<Seen> seen_;
  std::int64_t seen_pages_ = 0;
  std::int64_t tune_at_ = 0;  ///< 0 until the first eviction.
  bool tuned_ = false;
  Time now_;
};

}  // namespace serve
