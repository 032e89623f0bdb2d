#pragma once
#include <algorithm>
#include <map>

#include <serve/policy/blocks/grants.hpp>
#include <serve/policy/blocks/programs.hpp>
#include <serve/policy/blocks/time_to_live.hpp>

namespace serve {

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
