#pragma once
#include <cmath>
#include <string>

#include <serve/policy/blocks/queues.hpp>

namespace serve {

/// Prefix reuse, evicting what is least likely to be asked for again, by the habits of its kind of request.
/// After Wang et al., "KVCache Cache in the Wild", ATC 2025. A kind is an attribute and a turn. For each, this learns
/// what share of requests is followed up, and the mean of an exponential wait for that. It sees only follow-ups that
/// hit, so in a small pool it underrates both. With no labels there is one kind, and the order is that of the last hit
/// or insertion.
class WorkloadAware {
 public:
  using Events = Listen<Admitted, PrefixInserted, PrefixHit>;

  std::string attribute = "type";
  int turns = 8;

  auto parts() { return std::tie(queues_); }
  void declare(Parameters& p) {
    p.add("attribute", attribute, "the column of a trace that tells kinds of request apart");
    p.add("turns", turns, "later turns count as this one").at_least(0);
  }

  /// Within a kind the chance falls with age, so only the oldest of each is compared.
  Eviction evict(const Shortage& shortage) {
    const Prefix* victim = nullptr;
    double lowest = INFINITY;
    for (int kind = 0; kind < std::ssize(habits_); ++kind) {
      const Prefix* node = queues_.front(kind);
      if (node == nullptr) continue;
      const double chance = habits_[kind].chance_after(seconds(shortage.now - queues_[*node].since));
      if (chance < lowest) victim = node;
      lowest = std::min(lowest, chance);
    }
    return Eviction::enough_of(*victim);
  }

  void on(const Admitted& event) {
    if (event.request.preemptions == 0) ++habits_[kind_of(event.request)].requests;
  }
  void on(const PrefixInserted& event) { queues_.push(event.node, kind_of(event.request)); }
  void on(const PrefixHit& event) {
    if (event.request.preemptions == 0) {
      Habit& habit = habits_[queues_[event.node].queue];
      ++habit.follow_ups;
      habit.waited += seconds(event.node.last_used - queues_[event.node].since);
    }
    queues_.push(event.node, kind_of(event.request));
  }

 private:
  static constexpr int most_kinds = 256;  // Any further ones count as the last.

  /// It starts as if one of two requests had been followed up, after a minute.
  struct Habit {
    double requests = 2;
    double follow_ups = 1;
    double waited = 60;

    /// That a follow-up is still to come, given that none has in so many seconds.
    double chance_after(double age) const {
      const double share = std::min(follow_ups / requests, 0.99);
      const double still_to_come = share * std::exp(-age * follow_ups / waited);
      return still_to_come / (still_to_come + 1 - share);
    }
  };

  int kind_of(const Request& request) {
    const std::pair label{std::string(request.attributes.text(attribute)), std::min(request.turn, turns)};
    if (!kinds_.contains(label) && std::ssize(kinds_) == most_kinds) return most_kinds - 1;
    const int kind = kinds_.try_emplace(label, static_cast<int>(kinds_.size())).first->second;
    habits_.resize(kinds_.size());
    return kind;
  }

  NodeQueues queues_;
  std::map<std::pair<std::string, int>, int> kinds_;
  std::vector<Habit> habits_;
};

}  // namespace serve
