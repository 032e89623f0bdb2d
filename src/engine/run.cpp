// A workload's client, the server's front end, and the events that feed an engine from them.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <queue>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/workload.hpp>
#include <serve/engine/event_queue.hpp>
#include <serve/engine/result.hpp>
#include <serve/engine/run.hpp>

#include "src/engine/lifecycle.hpp"
#include "src/engine/recorder.hpp"

namespace serve::detail {

/// When each request of a workload is sent.
class Client {
 public:
  Client(const Workload& workload, Time origin) : workload_(&workload), origin_(origin) {
    std::vector<Due> unconditional;
    for (std::int64_t index = 0; index < std::ssize(workload.arrivals); ++index) {
      const Arrival& arrival = workload.arrivals[index];
      if (arrival.after) {
        followers_.emplace(*arrival.after, index);
        for (const std::int64_t other : arrival.also_after) {
          followers_.emplace(other, index);
          ++further_awaited_[index];
        }
      } else {
        unconditional.emplace_back(origin + arrival.at, index);
      }
    }
    due_ = Queue(std::greater{}, std::move(unconditional));
  }

  /// When the next request will be sent; `never` if that waits for another one to end.
  Time next_send() const {
    if (due_.empty()) return never;
    if (!needs_freed_place()) return due_.top().first;
    return freed_.empty() ? never : std::max(due_.top().first, freed_.front());
  }

  /// Sends it, and returns its index.
  std::int64_t send() {
    if (needs_freed_place()) freed_.pop_front();
    ++sent_;
    const std::int64_t index = due_.top().second;
    due_.pop();
    return index;
  }

  Tokens prompt_length(std::int64_t index) const { return workload_->arrivals[index].request.prompt.size(); }

  void ended(std::int64_t index, Time time) {
    if (workload_->max_concurrency > 0) freed_.push_back(time);
    const auto [first, last] = followers_.equal_range(index);
    std::for_each(first, last, [&](const auto& follower) {
      const Arrival& arrival = workload_->arrivals[follower.second];
      if (!arrival.also_after.empty() && further_awaited_[follower.second]-- > 0) return;
      due_.emplace(std::max(origin_ + arrival.at, time + arrival.delay), follower.second);
    });
  }

 private:
  using Due = std::pair<Time, std::int64_t>;
  using Queue = std::priority_queue<Due, std::vector<Due>, std::greater<>>;

  bool needs_freed_place() const { return workload_->max_concurrency > 0 && sent_ >= workload_->max_concurrency; }

  const Workload* workload_;
  Time origin_;
  Queue due_;
  std::unordered_multimap<std::int64_t, std::int64_t> followers_;
  std::unordered_map<std::int64_t, std::int64_t> further_awaited_;  ///< By a join, beside the one that ends last.
  std::deque<Time> freed_;  ///< When each place in flight that is not taken again came free.
  std::int64_t sent_ = 0;
};

/// When the scheduler gets to see each request. A server's front end is one event loop, which interleaves the requests
/// that it has. So with `request_intake`, those that are sent at the same instant come out together, when the work on
/// all of them is done. Without it, each comes out when its own work is done.
class FrontEnd {
 public:
  explicit FrontEnd(const SimulatedRuntime& runtime) : runtime_(runtime) {}

  /// No request comes out before this; `never` if the next one waits for another to end.
  Time next_arrival(const Client& client) const {
    return burst_.empty() ? std::max(done_, client.next_send() + runtime_.request_latency) : done_;
  }

  /// Starts on the next requests, which makes next_arrival exact. No earlier one may still be sent.
  void take_up(Client& client) {
    if (!burst_.empty() || client.next_send() == never) return;
    const Time start = next_arrival(client);
    sent_ = client.next_send();
    Duration work{};
    while (client.next_send() == sent_ && (burst_.empty() || runtime_.request_intake > Duration{})) {
      burst_.push_back(client.send());
      work += runtime_.request_work + runtime_.prompt_token_work * client.prompt_length(burst_.back());
    }
    done_ = start + runtime_.request_intake * std::ssize(burst_) + work;
  }

  /// Calls `arrive(index, time sent)` for each request that comes out by `horizon`.
  void deliver(Client& client, Time horizon, const auto& arrive) {
    while (next_arrival(client) <= horizon) {
      take_up(client);
      if (done_ > horizon) return;
      for (const std::int64_t index : burst_) {
        arrive(index, sent_);
      }
      burst_.clear();
    }
  }

 private:
  const SimulatedRuntime& runtime_;
  std::vector<std::int64_t> burst_;
  Time sent_;
  Time done_;
};

namespace {

constexpr std::int64_t max_empty_steps = 1'000'000;

void check_workload(const Workload& workload, const ModelShape& shape) {
  const auto is_span = [](Duration time) { return time >= Duration{} && time < forever; };
  for (std::int64_t index = 0; index < std::ssize(workload.arrivals); ++index) {
    const Arrival& arrival = workload.arrivals[index];
    try {
      if (!is_span(arrival.at) || !is_span(arrival.delay)) throw InputError("its time must be finite, and 0 or more");
      const auto check_earlier = [index](std::int64_t other) {
        if (other >= 0 && other < index) return;
        throw InputError(fmt::format("it follows request {}, which is not an earlier one", other));
      };
      if (arrival.after) check_earlier(*arrival.after);
      if (!arrival.after && !arrival.also_after.empty()) throw InputError("it has `also_after`, but no `after`");
      std::ranges::for_each(arrival.also_after, check_earlier);
      check_submission(arrival.request, shape);
    } catch (const InputError& error) {
      throw InputError(fmt::format("request {}: {}", index, error.what()));
    }
  }
}

}  // namespace

/// An engine takes in what has arrived between two steps, as a real one polls its front end. So an arrival is an event
/// only for an engine that is idle or asleep.
struct Run::Parts {
  Core& core;
  const Workload& workload;
  const StepObserver& observer;
  const SimulatedRuntime& runtime = core.info().runtime;
  std::int64_t unfinished = std::ssize(workload.arrivals);
  Client client{workload, core.now()};
  FrontEnd front_end{runtime};
  Recorder recorder{core.info(), core.measurements(), unfinished, core.now()};
  std::int64_t empty_steps = 0;

  /// An asynchronous engine has one more plan to make after its last token.
  bool is_done() const { return unfinished == 0 && !(runtime.async_scheduling && core.busy()); }

  void launch() {
    core.launch([this](const StepReport& report) { on_completion(report); });
  }

  void on_completion(const StepReport& report) {
    unfinished -= std::ssize(report.ended);
    for (const Outcome& outcome : report.ended) {
      client.ended(number(outcome.id), outcome.end);
    }
    recorder.record(report);
    if (observer) core.show(observer, report);
    if (is_done()) return;
    // If this step held only a wasted token, the next was still planned during it.
    if (runtime.async_scheduling && report.ran && !core.busy()) submit_until(report.start);
    if (!core.busy()) return await_arrival();
    if (core.asleep_until() != never) return sleep();
    // A runtime that planned the next step while this one ran has seen only what had come by this one's start.
    submit_until(runtime.plans_ahead && report.ran ? report.start : core.now());
    launch();
  }

  void await_arrival() {
    front_end.take_up(client);
    const Time next = front_end.next_arrival(client);
    const bool ticks_instead = runtime.fixed_step && next - core.now() >= *runtime.fixed_step;
    if (ticks_instead) count_empty_step((next - core.now()) / *runtime.fixed_step);
    const Time time = ticks_instead ? core.now() : next;
    core.events().post(time, EventQueue::Kind::arrival, [this, time] {
      core.advance_to(time);
      submit_until(core.now());
      launch();
    });
  }

  /// It may take several looks, as the front end knows when a request comes out only once it has started on it.
  void sleep() {
    const Time wake = core.asleep_until();
    const Time time = std::min(front_end.next_arrival(client), wake);
    core.events().post(time, time < wake ? EventQueue::Kind::arrival : EventQueue::Kind::timer, [this, time, wake] {
      core.advance_to(time);
      return submit_until(core.now()) || core.now() >= wake ? launch() : sleep();
    });
  }

  /// Says whether any request arrived.
  bool submit_until(Time horizon) {
    bool any = false;
    front_end.deliver(client, horizon, [&](std::int64_t index, Time sent) {
      // The workload outlives the run, so this pointer owns nothing.
      const std::shared_ptr<const Submission> request(std::shared_ptr<void>(), &workload.arrivals[index].request);
      core.submit(request, sent, RequestId{index});
      any = true;
    });
    return any;
  }

  /// Under a fixed step, idle time passes as empty steps. `ahead` of them are left until the next arrival.
  void count_empty_step(double ahead) {
    if (static_cast<double>(empty_steps++) + ahead <= max_empty_steps) return;
    throw InputError(
        fmt::format("the device {} steps while it is idle, and this load would take more than {} such steps",
                    core.info().backend.device, max_empty_steps));
  }
};

Run::Run(Core& core, const Workload& workload, const StepObserver& observer) {
  if (core.busy()) throw Error("run() needs an idle engine, but requests from submit() are still in it");
  check_workload(workload, core.model().shape);
  core.take_on(workload);
  parts_ = std::make_unique<Parts>(Parts{core, workload, observer});
  if (parts_->unfinished > 0) parts_->await_arrival();
}

// If a run ends in an exception, nothing may go on pointing into its workload.
Run::~Run() {
  if (!parts_->is_done()) parts_->core.abandon();
}

Result Run::finish() {
  while (!parts_->is_done() && parts_->core.events().run_next()) {
  }
  Result result = parts_->recorder.finish();
  result.engine.oracle = parts_->core.info().oracle;
  return result;
}

}  // namespace serve::detail
