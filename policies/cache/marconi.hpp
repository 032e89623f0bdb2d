#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <vector>

#include <serve/policy/blocks/blended_order.hpp>
#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/blocks/shadow_cache.hpp>

namespace serve {

/// Prefix reuse that weighs recency against the arithmetic that a node saves for its bytes, for hybrid models.
/// Pan et al., "Marconi: Prefix Caching for the Era of Hybrid LLMs", MLSys 2025. Operations are counted for our model,
/// not for the paper's Mamba. The replay that tunes `alpha` is spread over the admissions before it is due.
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
    return Eviction::all_of(candidates_.least_useful(alpha));
  }

  void on(const PrefixSought& event) {
    if (bootstrap == 0 || tuned_ || event.request.preemptions > 0) return;
    seen_.push_back({{event.keys.begin(), event.keys.end()}, now_});
    seen_pages_ += std::ssize(event.keys) + 1;
    if (std::ssize(seen_) == tune_at_ || seen_pages_ > most_seen_pages) return tune();
    // At these paces the trials have caught up when they are due.
    if (tune_at_ > 0) replay(alphas + alphas / bootstrap + 1);
    if (seen_pages_ > most_seen_pages / 2) replay(2 * alphas);
  }
  void on(const Stepped& event) { now_ = event.start + event.duration; }
  void on(const PrefixChanged& event) { candidates_.update(event.node, *setup_, event.node.last_use); }
  void on(const PrefixEvicted& event) { candidates_.erase(event.node); }

 private:
  static constexpr std::int64_t most_seen_pages = 1 << 25;  // 256 MiB of keys
  static constexpr int alphas = 21;                         // 0, 0.1 .. 2

  /// A node that several others hang from goes only if nothing else can.
  struct Candidates {
    BlendedOrder plain;
    BlendedOrder forks;

    void update(const Prefix& node, const Setup& setup, std::uint64_t turn) {
      erase(node);
      if (!node.evictable()) return;
      (node.children > 1 ? forks : plain).update(node, seconds(node.last_used), efficiency(node, setup), turn);
    }
    void erase(const Prefix& node) {
      plain.erase(node);
      forks.erase(node);
    }
    const Prefix& least_useful(double weight) {
      const Prefix* node = plain.first(weight);
      return node != nullptr ? *node : *forks.first(weight);
    }
  };

  /// What the cache would have done under one alpha.
  struct Trial {
    double alpha;
    ShadowCache cache;
    Candidates candidates;
    std::size_t served = 0;
    Tokens hits = 0;
  };

  struct Seen {
    std::vector<PageKey> keys;
    Time time;
  };

  /// Operations for each byte. Pages with no state after them save a hybrid nothing.
  static double efficiency(const Prefix& node, const Setup& setup) {
    if (setup.slot > 0 && !node.has_state) return 0;
    const double mean_position = static_cast<double>(node.start + node.end()) / 2;
    const double saved = node.length * (setup.token_operations + setup.pair_operations * mean_position);
    return saved / static_cast<double>(bytes_of(node, setup));
  }

  /// Serves up to `count` requests in all. One trial goes on until it has caught up, which keeps it in the processor's
  /// cache.
  void replay(std::int64_t count) {
    while (trials_.size() < alphas) {
      trials_.push_back({trials_.size() / 10.0, ShadowCache(*setup_)});
    }
    for (int turn = 0; turn < alphas; ++turn, current_ = (current_ + 1) % alphas) {
      Trial& trial = trials_[current_];
      const auto changed = [&](const Prefix& node, std::uint64_t birth) {
        trial.candidates.update(node, *setup_, birth);
      };
      const auto victim = [&]() -> const Prefix& { return trial.candidates.least_useful(trial.alpha); };
      for (; trial.served < seen_.size(); ++trial.served) {
        if (count-- == 0) return;
        trial.hits += trial.cache.serve(seen_[trial.served].keys, seen_[trial.served].time, changed, victim);
      }
    }
  }

  void tune() {
    replay(alphas * std::ssize(seen_));
    alpha = std::ranges::max_element(trials_, {}, &Trial::hits)->alpha;
    trials_.clear();
    seen_.clear();
    tuned_ = true;
  }

  const Setup* setup_ = nullptr;
  Candidates candidates_;
  std::deque<Trial> trials_;
  int current_ = 0;
  std::vector<Seen> seen_;
  std::int64_t seen_pages_ = 0;
  std::int64_t tune_at_ = 0;  ///< 0 until the first eviction.
  bool tuned_ = false;
  Time now_;
};

}  // namespace serve
