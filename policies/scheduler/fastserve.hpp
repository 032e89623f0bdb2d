#pragma once
#include <cmath>
#include <unordered_map>

#include <serve/policy/ranked.hpp>

namespace serve {
namespace order {

/// A multi-level feedback queue whose level k has a quantum of 2^k times the first. A request skips the levels whose
/// quantum its prefill would exceed, and moves down a level whenever it has used one up.
class SkipJoin {
 public:
  using Events = Listen<Advanced, Finished, Stepped>;

  void declare(Parameters& p) {
    p.add("quantum", quantum_, "seconds of service at the top level").at_least(1e-6);
    p.add("levels", levels_, "number of levels").between(1, 64);
    p.add("starvation", starvation_, "seconds without service after which a request goes to the top").at_least(0);
    p.add("check-steps", check_steps_, "steps between looks for such requests").at_least(1);
  }
  void measure(Measurements& m) { m.counter("promotions", promotions_); }

  std::pair<int, std::int64_t> key(Step& step, const Request& request) {
    const auto [found, is_new] = places_.try_emplace(request.id);
    Place& place = found->second;
    if (is_new) {
      const Duration prefill = step.estimate_alone(step.uncut_work(request));
      int level = 0;
      while (level < levels_ - 1 && quantum(level) < prefill) {
        ++level;
      }
      enter(request, level, request.arrival);
    }
    return {place.level, place.turn};
  }

  Requests queue(Step& step) {
    if (steps_ >= check_steps_) {
      steps_ = 0;
      promote_starved(step, step.resident());
      waiting_by_key(*this, step);  // Newcomers get their places.
      promote_starved(step, waiting_below_top());
    }
    return waiting_by_key(*this, step);
  }

  void on(const Advanced& event) {
    Place& place = places_.at(event.request.id);
    place.used += event.step_time;
    if (place.used >= quantum(place.level)) enter(event.request, std::min(place.level + 1, levels_ - 1), place.served);
  }
  void on(const Stepped& event) {
    ++steps_;
    for (const Work& work : event.batch) {
      const auto found = places_.find(work.request);
      if (found != places_.end()) found->second.served = event.start + event.duration;
    }
  }
  void on(const Finished& event) {
    places_.erase(event.request.id);
    below_top_.erase(event.request.id);
  }

 private:
  struct Place {
    int level = 0;
    std::int64_t turn = 0;  ///< Orders a level by when its requests entered it.
    Duration used{};        ///< At this level.
    Time served;            ///< When it last ran, or arrived.
  };

  Duration quantum(int level) const { return Duration{std::ldexp(quantum_, level)}; }

  void enter(const Request& request, int level, Time served) {
    places_[request.id] = {.level = level, .turn = turns_++, .served = served};
    if (level == 0) below_top_.erase(request.id);
    if (level > 0) below_top_.emplace(request.id, &request);
  }

  /// Those at the top cannot be promoted, and in a long queue they are nearly all.
  Requests waiting_below_top() const {
    Requests waiting;
    for (const auto& [id, request] : below_top_) {
      if (request->stage == Stage::waiting) waiting.push_back(*request);
    }
    return waiting.sorted_by(
        [&](const Request& one) { return std::pair{places_.at(one.id).level, places_.at(one.id).turn}; });
  }

  void promote_starved(Step& step, const Requests& requests) {
    for (const Request& request : requests) {
      const Place& place = places_.at(request.id);
      if (place.level == 0 || seconds(step.now() - place.served) < starvation_) continue;
      enter(request, 0, step.now());
      step.rekey(request);
      ++promotions_;
    }
  }

  double quantum_ = 0.01;
  int levels_ = 16;
  double starvation_ = 3;
  std::int64_t check_steps_ = 1000;

  std::unordered_map<RequestId, Place> places_;
  std::unordered_map<RequestId, const Request*> below_top_;
  std::int64_t turns_ = 0;
  std::int64_t steps_ = 0;
  std::int64_t promotions_ = 0;
};

}  // namespace order

/// FastServe's skip-join feedback queue: a request that has run for long is paused for newer ones.
/// Wu et al., "Fast Distributed Inference Serving for Large Language Models", 2023. Set `batch` to the paper's batch
/// size: `--max-num-seqs` counts the paused too. There is no host memory to swap to, so a newcomer that does not fit
/// waits, or with `displace` makes the lowest residents recompute.
struct Fastserve : Ranked<order::SkipJoin, admission::WholePrompt, chunking::WholePrompts<First::neither>> {};

}  // namespace serve
