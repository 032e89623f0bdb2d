#pragma once
#include <unordered_map>

#include <serve/policy/blocks/feedback_queues.hpp>
#include <serve/policy/ranked.hpp>

namespace serve {
namespace order {

/// A multi-level feedback queue in which a call joins at the level of the service that its program has had.
class ProgramService {
 public:
  using Events = Listen<Arrived, Advanced, Finished, Stepped>;

  enum class Rule {
    plas,   ///< The run times of its finished calls, summed.
    atlas,  ///< The longest chain of them so far, which parallel calls do not add to.
    mlfq,   ///< None: the paper's baseline.
  };

  auto parts() { return std::tie(queues_); }
  void declare(Parameters& p) {
    p.add("rule", rule_, {"plas", "atlas", "mlfq"}, "what counts as a program's service");
    p.add("beta", beta_, "a program that has waited this many times its service goes to the top").at_least(0);
  }
  void measure(Measurements& m) { m.counter("promotions", promotions_); }

  FeedbackQueues::Key key(Step& /*step*/, const Request& request) const { return queues_.key(request); }

  Requests queue(Step& step) {
    if (step.now() >= next_check_) {
      next_check_ = step.now() + check_interval;
      promote_starved(step, step.resident());
      promote_starved(step, queues_.waiting_below_top());
    }
    return waiting_by_key(*this, step);
  }

  void on(const Arrived& event) {
    const Duration inherited = program_of(event.request).service;
    calls_[event.request.id] = {.inherited = inherited, .since = event.request.arrival};
    queues_.enter(event.request, queues_.level_for(inherited));
  }
  void on(const Advanced& event) { calls_.at(event.request.id).run += event.step_time; }
  void on(const Stepped& event) { now_ = event.start + event.duration; }
  void on(const Finished& event) {
    const Call call = calls_.extract(event.request.id).mapped();
    if (!event.request.conversation || rule_ == Rule::mlfq) return;
    Program& program = programs_[*event.request.conversation];
    program.service =
        rule_ == Rule::plas ? program.service + call.run : std::max(program.service, call.inherited + call.run);
    program.waited += call.waited(now_);
  }

 private:
  static constexpr Duration check_interval{0.25};

  struct Program {
    Duration service{};
    Duration waited{};
  };

  struct Call {
    Duration inherited{};
    Duration run{};
    Time since;             ///< Its arrival, or its last promotion.
    Duration run_before{};  ///< Up to then.

    Duration waited(Time now) const { return std::max(now - since - (run - run_before), Duration{}); }
  };

  Program program_of(const Request& request) const {
    const auto found = request.conversation ? programs_.find(*request.conversation) : programs_.end();
    return found == programs_.end() ? Program{} : found->second;
  }

  void promote_starved(Step& step, const Requests& requests) {
    for (const Request& request : requests) {
      Call& call = calls_.at(request.id);
      const Program program = program_of(request);
      const Duration service = program.service + call.run - call.run_before;
      if (queues_.level(request) == 0 || program.waited + call.waited(step.now()) <= beta_ * service) continue;
      call.since = step.now();
      call.run_before = call.run;
      queues_.enter(request, 0);
      step.rekey(request);
      ++promotions_;
    }
  }

  Rule rule_ = Rule::plas;
  double beta_ = 16;

  FeedbackQueues queues_{2, 8};
  std::unordered_map<std::int64_t, Program> programs_;
  std::unordered_map<RequestId, Call> calls_;
  Time now_;
  Time next_check_;
  std::int64_t promotions_ = 0;
};

}  // namespace order

/// Autellix: calls of the programs that have had least service go first, by PLAS or with `rule=atlas` by ATLAS.
/// Luo et al., "Autellix: An Efficient Serving Engine for LLM Agents as General Programs", 2025. A program is a
/// conversation. The paper gives no values for the quanta, the levels or `beta`, so these are ours. With
/// `--host-memory` a call displaces those behind it, which are swapped out; without, it waits for room.
struct Autellix
    : Ranked<order::ProgramService, admission::WholePrompt, chunking::ToBudget<First::neither>, Victims::swap> {};

}  // namespace serve
