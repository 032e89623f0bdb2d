#pragma once
#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <vector>

#include <serve/policy/blocks/grants.hpp>
#include <serve/policy/blocks/programs.hpp>

namespace serve {

/// For how long it pays to hold a program's memory during a tool call, by what has been seen of tools and programs.
class TimeToLive {
 public:
  void saw_call(const std::string& tool, Duration length) {
    by_tool_[tool].add(seconds(length));
    all_.add(seconds(length));
  }

  /// Of a turn whose memory was not held.
  void saw_wait(Duration wait) { queueing_ += (seconds(wait) - queueing_) / std::min(++waits_, recent_waits); }

  void saw_program(int turns) {
    for (int done = 1; done <= turns; ++done) {
      const double left = turns - done;
      const std::array terms{1.0, 1.0 * done, left, 1.0 * done * done, left * left, done * left};
      std::ranges::transform(sums_, terms, sums_.begin(), std::plus{});
    }
  }

  /// The t with the largest P(the call ends by t) x (queueing x eta + `reload`) - t.
  Duration best(const std::string& tool, Duration reload) {
    if (all_.count <= few) return Duration(std::log(std::max(1.0, queueing_ + seconds(reload))));
    const double benefit = queueing_ * eta() + seconds(reload);
    const std::vector<double>& lengths = (by_tool_[tool].count > few ? by_tool_[tool] : all_).sorted;
    std::pair<double, double> best;  // The gain, and its t.
    for (std::size_t i = 0; i < lengths.size() && lengths[i] < benefit; ++i) {
      const double share = static_cast<double>(i + 1) / static_cast<double>(lengths.size());
      best = std::max(best, {share * benefit - lengths[i], lengths[i]});
    }
    return Duration(best.second);
  }

 private:
  static constexpr std::int64_t few = 100;
  static constexpr double recent_waits = 100;

  /// The latest thousand.
  struct Samples {
    std::vector<double> sorted;
    std::deque<double> in_order;
    std::int64_t count = 0;

    void add(double value) {
      ++count;
      sorted.insert(std::ranges::upper_bound(sorted, value), in_order.emplace_back(value));
      if (in_order.size() <= 1000) return;
      sorted.erase(std::ranges::lower_bound(sorted, in_order.front()));
      in_order.pop_front();
    }
  };

  /// Minus the correlation of turns done with turns left: 1 if all programs are as long, and 0 if none has a memory.
  double eta() const {
    const auto [count, done, left, done_squared, left_squared, both] = sums_;
    const double spread = (count * done_squared - done * done) * (count * left_squared - left * left);
    return spread > 0 ? (done * left - count * both) / std::sqrt(spread) : 1;
  }

  std::map<std::string, Samples> by_tool_;
  Samples all_;
  double queueing_ = 0;
  double waits_ = 0;
  std::array<double, 6> sums_{};
};

/// Continuum: holds a program's memory during a tool call for as long as that pays, and serves programs in order.
/// Li et al., "Continuum: Efficient and Robust Multi-Turn LLM Agent Scheduling with KV Cache Time-to-Live", 2025,
/// section 4. While anything runs, a request that does not fit ends only the holds of programs younger than its own.
class Continuum {
 public:
  using Events = Listen<Arrived, Admitted, Finishing, Finished, HoldEnded>;

  auto parts() { return std::tie(admission_, chunking_); }
  void declare(Parameters& p) { p.add("ttl", fixed_ttl_, "seconds for every hold; negative is the paper's rule"); }
  void measure(Measurements& m) {
    m.counter("holds", holds_);
    m.counter("resumed", resumed_);
  }

  void schedule(Step& step) {
    tiers_ = step.tiers();
    step.continue_residents();
    if (step.has_preempted()) return;
    const auto key = [this](const Request& one) {
      const Programs::Program* program = programs_.find(one);
      return std::tuple{one.preemptions == 0, program == nullptr || !program->hold, programs_.arrival_of(one)};
    };
    for (const Request& request : step.waiting_by(key)) {
      if (step.seats_left() == 0 || step.tokens_left() == 0) break;
      make_room(step, request);
      if (!try_admit(step, request, admission_, chunking_)) break;
    }
  }

  void on(const Arrived& event) {
    const Programs::Program* program = programs_.find(event.request);
    if (program == nullptr || program->tool.empty()) return;
    ttl_.saw_call(program->tool, std::max(event.request.arrival - program->called, Duration{}));
    program->hold.extend_to(never);  // It outlives its time while its turn is queued.
  }

  void on(const Admitted& event) {
    const Programs::Program* program = programs_.find(event.request);
    const bool goes_on = program != nullptr && !program->tool.empty() && event.request.preemptions == 0;
    if (goes_on && tiers_ && !held_.contains({program->arrival, agent_of(event.request)})) {
      ttl_.saw_wait(tiers_->now() - event.request.arrival);
    }
  }

  void on(const Finishing& event) {
    int turns = 0;
    Programs::Program* program = programs_.finish(event, turns);
    if (program == nullptr || !tiers_) return ttl_.saw_program(turns);
    const Tokens tokens = event.request.computed;
    const Duration reload = tiers_->has(Tier::host)
                                ? tiers_->copy_time(Tier::host, Tier::device, tiers_->bytes_of(tokens, Tier::host))
                                : tiers_->compute_time(0, tokens);
    program->hold = event.hold(fixed_ttl_ >= 0 ? Duration(fixed_ttl_) : ttl_.best(program->tool, reload));
    if (!program->hold) return;
    held_[{program->arrival, agent_of(event.request)}] = program->hold;
    ++holds_;
  }

  /// A turn that is cancelled or refused leaves nothing to wait for.
  void on(const Finished& event) {
    if (event.ending == Ending::length || event.ending == Ending::stop) return;
    if (const Programs::Program* program = programs_.find(event.request)) program->hold.release();
  }

  void on(const HoldEnded& event) {
    resumed_ += event.why == HoldEnd::resumed ? 1 : 0;
    std::erase_if(held_, [](const auto& entry) { return !entry.second; });
  }

 private:
  void make_room(Step& step, const Request& request) {
    const Time arrival = programs_.arrival_of(request);
    for (auto youngest = held_.rbegin(); youngest != held_.rend(); ++youngest) {
      if (step.resident_count() > 0 && youngest->first.first <= arrival) return;
      if (step.need(request, request.known()) <= step.available()) return;
      if (youngest->first.second != agent_of(request)) youngest->second.release();
    }
  }

  double fixed_ttl_ = -1;
  admission::WholePrompt admission_;
  chunking::ToBudget<First::neither> chunking_;
  Programs programs_;
  TimeToLive ttl_;
  std::optional<Tiers> tiers_;
  std::map<std::pair<Time, std::optional<AgentKey>>, Hold> held_;  ///< By their programs' arrivals.
  std::int64_t holds_ = 0;
  std::int64_t resumed_ = 0;
};

}  // namespace serve
