// The step loop. A step is planned, launched, and later completes: read Core::launch() and the three methods below it.

#include <chrono>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <serve/engine/core.hpp>
#include <serve/engine/event_queue.hpp>

#include "src/engine/executor.hpp"

namespace serve::detail {
namespace {

using WallClock = std::chrono::steady_clock;

/// Empties a report and keeps its buffers.
void clear(StepReport& report) {
  report.batch.clear();
  report.admitted.clear();
  report.preempted.clear();
  report.tokens.clear();
  report.drafts.clear();
  report.ended.clear();
  report = {.batch = std::move(report.batch),
            .admitted = std::move(report.admitted),
            .preempted = std::move(report.preempted),
            .tokens = std::move(report.tokens),
            .drafts = std::move(report.drafts),
            .ended = std::move(report.ended)};
}

Policies with_settings(Policies policies, const EngineOptions& options, const SimulatedRuntime& runtime) {
  options.drafter.wire_erased(policies.wiring);
  for (const Parameter& parameter : policies.wiring.parameters.all()) {
    const std::string start = parameter.key() + "=";
    if (runtime.setting.starts_with(start)) parameter.set(runtime.setting.substr(start.size()));
  }
  for (const auto& [key, value] : options.settings) {
    policies.wiring.parameters.set(key, value);
  }
  return policies;
}

}  // namespace

/// Each part is given those above it that it needs, and nothing else.
struct Core::Parts {
  Parts(const Model& model, const EngineOptions& options, const BackendFactory& factory, Policies given)
      : policies(with_settings(std::move(given), options, factory.runtime())),
        config(configure(model, options, factory, policies)),
        pool(make_layout(config, wiring, moment)),
        backend(options.checks_only ? nullptr : load_backend(config, factory, wiring)),
        events(options.events ? options.events : std::make_shared<EventQueue>()) {}

  const Policies policies;
  const Wiring& wiring = policies.wiring;
  const EngineConfig config;
  Moment moment;  ///< The clock, and the number of the step.
  const std::unique_ptr<Layout> pool;
  const std::shared_ptr<Backend> backend;
  const std::shared_ptr<EventQueue> events;
  RequestTable requests;
  Lifecycle lifecycle{config, moment, wiring.listeners, requests, *pool};
  Speculation speculation{config, moment, wiring.drafters};
  Compactor compactor{config, moment, wiring.retentions, *pool, backend.get()};
  Planner planner{config, moment, wiring, requests, *pool, lifecycle, speculation, compactor};
  Watchdog watchdog;
  Executor executor{config,    moment,      wiring.listeners, *pool,   backend.get(),
                    lifecycle, speculation, compactor,        watchdog};

  // What users and policies are shown. Each stays at its address.
  EngineInfo info = config.info;
  Setup setup;
  Step view{planner};
  StepReport report;

  std::vector<Copy> copies;  ///< For the next batch, each with the next's callback.
  std::vector<std::function<void(Time)>> on_copied;
  StepObserver on_completed;
  /// Set while a policy or the back end may be called. An exception leaves it set, as the records may be half changed.
  bool in_call = false;
  bool observed = false;        ///< Set while a run's observer is called.
  bool scheduled = false;       ///< The scheduler was asked in this step.
  Time asleep_until = never;    ///< Set by a scheduler that idles, until something wakes it.
  WallClock::time_point began;  ///< Of this step.
  Duration bookkeeping{};       ///< Of the last step, which came after its time was taken and so counts in this one.

  const Plan& plan();
  void start(const Plan& plan);
  void complete();
  void judge_idling(const Plan& plan);
  void post_copies(std::span<const Time> modelled_ends);
  void advance_to(Time time);
  void start_policies();

  void require_between_steps() const {
    if (in_call) throw Error("the engine was called during a step, or after an error in a policy, a step or a run");
  }

  void require_unobserved() const {
    if (observed) throw Error("an observer of run() cannot submit or step; drive the engine with step() instead");
  }
};

const StepReport& Core::step() {
  bool completed = false;
  launch([&completed](const StepReport& /*report*/) { completed = true; });
  while (!completed) {
    parts_->events->run_next();
  }
  return parts_->report;
}

void Core::launch(StepObserver completed) {
  Parts& parts = *parts_;
  parts.require_between_steps();
  parts.require_unobserved();
  parts.in_call = true;
  const Plan& plan = parts.plan();
  parts.start(plan);
  parts.on_completed = std::move(completed);
  parts.events->post(parts.report.end(), EventQueue::Kind::completion, [&parts] {
    parts.complete();
    parts.in_call = false;
    std::exchange(parts.on_completed, {})(parts.report);  // It may launch the next.
  });
}

/// The scheduler grants tokens through `view`, and each grant takes its memory at once.
const Plan& Core::Parts::plan() {
  if (const Time wake = std::exchange(asleep_until, never); wake != never) advance_to(wake);
  while (pool->unpin_one(moment.now)) {  // Ends the pins that have expired.
  }
  clear(report);
  moment.cache_time = {};
  planner.begin();
  scheduled = !requests.empty();
  began = WallClock::now();
  if (scheduled) policies.schedule(view);
  const Plan& settled = planner.settled_plan();  // Without the grants that were taken back.
  report.scheduler_time = WallClock::now() - began;
  return settled;
}

/// The back end runs the plan's batch, which gives the step its duration.
void Core::Parts::start(const Plan& plan) {
  report.index = moment.step;
  report.start = moment.now;
  report.preempted = plan.preempted;
  report.resident = requests.running_count();
  report.waiting = requests.waiting_count();
  report.obstacle = planner.obstacle();
  if (plan.rejected) watchdog.progressed();
  compactor.move_tokens();

  // On a device whose steps have a fixed length, idle time passes as empty steps.
  const bool ticks_while_idle = !scheduled && config.info.runtime.fixed_step && !lifecycle.has_outcomes();
  report.ran = !plan.granted.empty() || !plan.preempted.empty() || !copies.empty() || ticks_while_idle;
  if (!report.ran) {
    if (scheduled) judge_idling(plan);
    report.wake = asleep_until;
    report.pool = pool->use();
    return;
  }
  const BatchOutput& output = executor.launch(plan, copies, report);
  report.duration = output.modelled_time ? *output.modelled_time
                                         : Duration(WallClock::now() - began + std::exchange(bookkeeping, {}));
  report.causes = output.causes;
  report.kernels = output.kernels;
  post_copies(output.copy_ends);
}

/// The clock moves on, tokens are appended, and the requests that are done leave.
void Core::Parts::complete() {
  ++moment.plans;
  moment.now = report.end();
  executor.hear_of_previous_step();
  if (report.ran) {
    const bool measured = config.has_tensors();
    const auto from = measured ? WallClock::now() : WallClock::time_point{};
    requests.charge_wait(report.obstacle, report.duration);  // For the account of what waiters waited for.
    executor.complete(planner.plan(), report);
    wiring.listeners.send(Stepped{report.batch, report.start, report.duration});
    if (measured) bookkeeping = WallClock::now() - from;
  }
  if (scheduled && watchdog.tick()) {
    planner.break_rule(
        fmt::format("made no progress: in {} steps no request passed its furthest position", Watchdog::patience));
  }
  moment.step += report.ran ? 1 : 0;
  report.cache_time = moment.cache_time;
  report.pool_after = pool->use();
  speculation.hand_record_to(report);
  compactor.hand_record_to(report);
  lifecycle.hand_outcomes_to(report);
  info.oracle = info.oracle || lifecycle.hindsight_was_read();
}

/// A step in which the scheduler granted and preempted nothing is lawful if it sleeps, if it rejected a request, or
/// if there is a pin to end or an ending to hear of, which may be what it is waiting for.
void Core::Parts::judge_idling(const Plan& plan) {
  if (executor.has_unheard_endings()) return;
  if (plan.wake != never) {
    asleep_until = plan.wake;
  } else if (!plan.rejected && !pool->unpin_one(never)) {
    planner.break_rule(fmt::format("ran nothing and did not call wake_at(), with {} waiting and {} resident",
                                   requests.waiting_count(), requests.running_count()));
  } else {
    watchdog.progressed();
  }
}

void Core::Parts::post_copies(std::span<const Time> modelled_ends) {
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const Time end = modelled_ends.empty() ? report.end() : modelled_ends[i];
    events->post(end, EventQueue::Kind::copy, std::bind_front(std::move(on_copied[i]), end));
  }
  copies.clear();
  on_copied.clear();
}

void Core::Parts::advance_to(Time time) {
  if (!std::isfinite(seconds(time))) throw InputError("the clock can only advance to a finite time");
  if (time <= moment.now) return;
  requests.charge_wait(Obstacle::scheduler, time - moment.now);
  moment.now = time;
}

void Core::Parts::start_policies() {
  const ModelWork work = work_of(config.model.shape);
  setup.shape = &config.model.shape;
  setup.block_size = info.block_size;
  setup.page = pool->page();
  setup.slot = pool->slot();
  setup.saved_state = pool->saved_state();
  setup.capacity = pool->capacity();
  setup.seed = info.seed;
  setup.token_operations = work.per_token;
  setup.pair_operations = work.per_pair;
  for (const auto& start : wiring.starts) {
    start(setup);
  }
}

// ---- Between steps

Core::Core(const Model& model, const EngineOptions& options, const BackendFactory& factory, Policies policies)
    : parts_(std::make_unique<Parts>(model, options, factory, std::move(policies))) {
  if (options.checks_only) {
    abandon();
    return;
  }
  parts_->info.backend = parts_->backend->info();
  parts_->start_policies();
}

Core::~Core() = default;

RequestId Core::submit(std::shared_ptr<const Submission> submission, Time arrival, std::optional<RequestId> id) {
  Parts& parts = *parts_;
  parts.require_between_steps();
  parts.require_unobserved();
  check_submission(*submission, parts.config.model.shape);
  // Even a refused arrival ends a sleep, or the step that reports it would jump over later arrivals.
  if (std::exchange(parts.asleep_until, never) != never) parts.watchdog.excuse();
  parts.in_call = true;
  const RequestId given = parts.lifecycle.arrive(std::move(submission), arrival, id);
  parts.in_call = false;
  return given;
}

void Core::take_on(const Workload& workload) {
  Parts& parts = *parts_;
  if (parts.wiring.needs_length_hints && workload.lacks_predictions) {
    throw InputError(
        fmt::format("{} goes by predicted output lengths, and this load has none: give --length-hints NOISE, "
                    "where 0 is an oracle's",
                    parts.info.scheduler));
  }
  if (workload.must_fit) parts.lifecycle.require_all_to_fit(workload);
  if (workload.hints_are_exact && parts.info.reads_length_hints) parts.info.oracle = true;
  if (!parts.wiring.listeners.want<PrefixForeseen>()) return;
  parts.in_call = true;
  parts.lifecycle.foretell(workload);
  parts.in_call = false;
}

bool Core::cancel(RequestId id) {
  Parts& parts = *parts_;
  parts.require_between_steps();
  Sequence* sequence = parts.requests.find(id);
  if (sequence == nullptr || sequence->unheard_ending) return false;
  sequence->pin_until = {};
  parts.in_call = true;
  parts.lifecycle.end(*sequence, Ending::cancelled);
  parts.in_call = false;
  parts.asleep_until = never;
  parts.watchdog.progressed();
  return true;
}

bool Core::reset_prefix_cache() {
  Parts& parts = *parts_;
  parts.require_between_steps();
  if (parts.requests.running_count() > 0) return false;
  parts.in_call = true;
  while (parts.pool->unpin_one(never)) {
  }
  parts.pool->evict_all();
  parts.in_call = false;
  return true;
}

void Core::copy(const Copy& copy, std::function<void(Time)> arrived) {
  parts_->require_between_steps();
  parts_->backend->size_of(copy.item);  // One that cannot copy says so.
  parts_->copies.push_back(copy);
  parts_->on_copied.push_back(std::move(arrived));
}

void Core::show(const StepObserver& observer, const StepReport& report) {
  parts_->observed = true;
  observer(report);
  parts_->observed = false;
}

void Core::advance_to(Time time) { parts_->advance_to(time); }
void Core::abandon() noexcept { parts_->in_call = true; }

bool Core::busy() const {
  return !parts_->requests.empty() || parts_->lifecycle.has_outcomes() || !parts_->copies.empty();
}
Time Core::now() const { return parts_->moment.now; }
Time Core::asleep_until() const { return parts_->asleep_until; }
PoolUse Core::pool() const { return parts_->pool->use(); }
EventQueue& Core::events() const { return *parts_->events; }
const Backend& Core::backend() const { return *parts_->backend; }
const Model& Core::model() const { return parts_->config.model; }
const EngineInfo& Core::info() const { return parts_->info; }
const Measurements& Core::measurements() const { return parts_->wiring.measurements; }

}  // namespace serve::detail
