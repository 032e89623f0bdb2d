#pragma once
#include <unordered_map>

#include <serve/policy/blocks/feedback_queues.hpp>
#include <serve/policy/ranked.hpp>

namespace serve {
namespace order {

/// A multi-level feedback queue in which a request skips the levels whose quantum its prefill would exceed.
class SkipJoin {
 public:
  using Events = Listen<Finished, Stepped>;

  auto parts() { return std::tie(queues_); }
  void declare(Parameters& p) {
    p.add("starvation", starvation_, "seconds without service after which a request goes to the top").at_least(0);
    p.add("check-steps", check_steps_, "steps between looks for such requests").at_least(1);
  }
  void measure(Measurements& m) { m.counter("promotions", promotions_); }

  FeedbackQueues::Key key(Step& step, const Request& request) {
    if (!queues_.has(request)) {
      queues_.enter(request, queues_.level_for(step.estimate_alone(step.uncut_work(request))));
      served_[request.id] = request.arrival;
    }
    return queues_.key(request);
  }

  Requests queue(Step& step) {
    if (steps_ >= check_steps_) {
      steps_ = 0;
      promote_starved(step, step.resident());
      waiting_by_key(*this, step);  // Newcomers get their places.
      promote_starved(step, queues_.waiting_below_top());
    }
    return waiting_by_key(*this, step);
  }

  void on(const Stepped& event) {
    ++steps_;
    for (const Work& work : event.batch) {
      const auto found = served_.find(work.request);
      if (found != served_.end()) found->second = event.start + event.duration;
    }
  }
  void on(const Finished& event) { served_.erase(event.request.id); }

 private:
  void promote_starved(Step& step, const Requests& requests) {
    for (const Request& request : requests) {
      Time& served = served_.at(request.id);
      if (queues_.level(request) == 0 || seconds(step.now() - served) < starvation_) continue;
      queues_.enter(request, 0);
      served = step.now();
      step.rekey(request);
      ++promotions_;
    }
  }

  double starvation_ = 3;
  std::int64_t check_steps_ = 1000;

  FeedbackQueues queues_{0.01, 16};
  std::unordered_map<RequestId, Time> served_;  ///< When each last ran, or arrived.
  std::int64_t steps_ = 0;
  std::int64_t promotions_ = 0;
};

}  // namespace order

/// FastServe's skip-join feedback queue: a request that has run for long is paused for newer ones.
/// Wu et al., "Fast Distributed Inference Serving for Large Language Models", 2023. Set `batch` to the paper's batch
/// size: `--max-num-seqs` counts the paused too. With `--host-memory`, a newcomer that does not fit has the lowest
/// running requests swapped out, on demand and not ahead of need. Without, it waits, or with `displace` makes them
/// recompute.
struct Fastserve
    : Ranked<order::SkipJoin, admission::WholePrompt, chunking::WholePrompts<First::neither>, Victims::swap> {};

}  // namespace serve
