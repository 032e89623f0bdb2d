#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <serve/policy/blocks/blended_order.hpp>
#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/blocks/shadow_trials.hpp>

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
  void start(Setup& setup) {
    setup_ = &setup;
    std::array<double, alphas> values{};
    for (int tenths = 0; tenths < alphas; ++tenths) {
      values.at(tenths) = tenths / 10.0;
    }
    if (bootstrap > 0) trials_.emplace(setup, values);
  }

  Eviction evict(const Shortage& /*shortage*/) {
    if (trials_ && tune_at_ == 0) tune_at_ = (1 + bootstrap) * trials_->requests();
    return Eviction::all_of(candidates_.victim(alpha));
  }

  void on(const PrefixSought& event) {
    if (!trials_ || event.request.preemptions > 0) return;
    trials_->record(event.keys, now_);
    if (trials_->requests() == tune_at_ || trials_->pages() > most_seen_pages) {
      alpha = trials_->best();
      return trials_.reset();
    }
    // At these paces the trials have caught up when they are due.
    if (tune_at_ > 0) trials_->replay(alphas + alphas / bootstrap + 1);
    if (trials_->pages() > most_seen_pages / 2) trials_->replay(2 * alphas);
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
    const Prefix& victim(double weight) {
      const Prefix* node = plain.first(weight);
      return node != nullptr ? *node : *forks.first(weight);
    }
  };

  /// Operations for each byte. Pages with no state after them save a hybrid nothing.
  static double efficiency(const Prefix& node, const Setup& setup) {
    if (setup.slot > 0 && !node.has_state) return 0;
    const double mean_position = static_cast<double>(node.start + node.end()) / 2;
    const double saved = node.length * (setup.token_operations + setup.pair_operations * mean_position);
    return saved / static_cast<double>(bytes_of(node, setup));
  }

  const Setup* setup_ = nullptr;
  Candidates candidates_;
  std::optional<ShadowTrials<Candidates>> trials_;  ///< Until alpha is tuned.
  std::int64_t tune_at_ = 0;                        ///< 0 until the first eviction.
  Time now_;
};

}  // namespace serve
