#pragma once
// The levels of a multi-level feedback queue, for an order that says where a request joins and when it is starving.

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include <serve/policy/scheduler.hpp>

namespace serve {

/// Level k has a quantum of 2^k times the first, and is served in order of entry. A request moves down a level whenever
/// it has used a quantum up. Name it in the order's `parts()`, and `enter` each request before it runs.
class FeedbackQueues {
 public:
  using Events = Listen<Advanced, Finished>;
  using Key = std::pair<int, std::int64_t>;

  FeedbackQueues(double quantum, int levels) : quantum_(quantum), levels_(levels) {}

  void declare(Parameters& p) {
    p.add("quantum", quantum_, "seconds of service at the top level").at_least(1e-6);
    p.add("levels", levels_, "number of levels").between(1, 64);
  }

  /// The first whose quantum is at least `service`, or else the last.
  int level_for(Duration service) const {
    int level = 0;
    while (level < levels_ - 1 && quantum(level) < service) {
      ++level;
    }
    return level;
  }

  bool has(const Request& request) const { return places_.contains(request.id); }
  Key key(const Request& request) const { return places_.at(request.id).key; }
  int level(const Request& request) const { return key(request).first; }

  /// Puts it at the back of a level, with a fresh quantum. If it is waiting, it also needs Step::rekey.
  void enter(const Request& request, int level) {
    places_[request.id] = {.key = {level, turns_++}};
    if (level == 0) below_top_.erase(request.id);
    if (level > 0) below_top_.emplace(request.id, &request);
  }

  /// In order. Those at the top cannot be promoted, and in a long queue they may be nearly all.
  Requests waiting_below_top() const {
    Requests waiting;
    for (const auto& [id, request] : below_top_) {
      if (request->stage == Stage::waiting) waiting.push_back(*request);
    }
    return waiting.sorted_by([&](const Request& one) { return key(one); });
  }

  void on(const Advanced& event) {
    Place& place = places_.at(event.request.id);
    place.used += event.step_time;
    if (place.used >= quantum(place.key.first)) enter(event.request, std::min(place.key.first + 1, levels_ - 1));
  }
  void on(const Finished& event) {
    places_.erase(event.request.id);
    below_top_.erase(event.request.id);
  }

 private:
  struct Place {
    Key key;
    Duration used{};  ///< At this level.
  };

  Duration quantum(int level) const { return Duration{std::ldexp(quantum_, level)}; }

  double quantum_;
  int levels_;
  std::unordered_map<RequestId, Place> places_;
  std::unordered_map<RequestId, const Request*> below_top_;
  std::int64_t turns_ = 0;
};

}  // namespace serve
