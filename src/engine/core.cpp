// The step loop. A step is planned, launched, and later completes: read Core::launch() and the three methods below it.

#include <chrono>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <serve/engine/core.hpp>
#include <serve/engine/event_queue.hpp>
#include <serve/policy/blocks/hicache.hpp>
#include <serve/policy/by_key.hpp>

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
  report.first_tokens.clear();
  report.drafts.clear();
  report.ended.clear();
  report.copies.clear();
  report = {.batch = std::move(report.batch),
            .admitted = std::move(report.admitted),
            .preempted = std::move(report.preempted),
            .tokens = std::move(report.tokens),
            .first_tokens = std::move(report.first_tokens),
            .drafts = std::move(report.drafts),
            .ended = std::move(report.ended),
            .copies = std::move(report.copies)};
}

template <class Policy>
void wire_default(Wiring& wiring, const std::string& name) {
  const auto policy = std::make_shared<Policy>();
  wiring.owned.push_back(policy);
  wire_as<true>(*policy, wiring, name);
}

/// Unless the cache has parts for them, lower tiers are written through and evict as `lru` does.
void wire_tier_defaults(Wiring& wiring, const EngineOptions& options) {
  using Lru = ByKey<&Prefix::last_use>;
  if (!options.host_memory && !options.disk_memory) return;
  if (wiring.offloadings.empty()) {
    wire_default<CopyAfterHits<0>>(wiring, "write-through");
  } else if (wiring.evictions.empty()) {
    throw InputError(wiring.offloadings.front().policy +
                     " copies cached prefixes, and this cache reuses none; add an eviction policy such as lru");
  }
  if (wiring.lower[Tier::host].evictions.empty()) wire_default<Host<Lru>>(wiring, "lru");
  if (wiring.lower[Tier::disk].evictions.empty()) wire_default<Disk<Lru>>(wiring, "lru");
}

Policies with_settings(Policies policies, const EngineOptions& options, const SimulatedRuntime& runtime) {
  options.drafter.wire_erased(policies.wiring);
  wire_tier_defaults(policies.wiring, options);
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
  Hierarchy hierarchy{config, moment, wiring, *pool, backend.get()};
  Offloader offloader{config, moment, wiring, requests, *pool, hierarchy};
  Holds holds{config, moment, wiring.listeners, *pool, hierarchy};
  Lifecycle lifecycle{config, moment, wiring.listeners, requests, *pool, offloader, holds};
  Speculation speculation{config, moment, wiring.drafters};
  Compactor compactor{config, moment, wiring.retentions, *pool, backend.get(), hierarchy.carrier()};
  Dock dock{config, moment, requests, *pool, lifecycle, backend.get(), hierarchy.carrier()};
  Planner planner{config, moment, wiring, requests, *pool, lifecycle, speculation, compactor, offloader, holds, dock};
  Watchdog watchdog;
  Executor executor{config,    moment,      wiring.listeners, *pool,     backend.get(),
                    lifecycle, speculation, compactor,        offloader, watchdog};

  // What users and policies are shown. Each stays at its address.
  EngineInfo info = config.info;
  ByTier<Setup> setups;
  Step view{planner};
  StepReport report;
  /// While the executor runs ahead: of the step that the device has now. Its `ran` is false if there is none.
  StepReport in_flight;

  std::function<void(StepReport&)> on_completed;
  std::vector<Shipment> shipments;
  /// Set while a policy or the back end may be called. An exception leaves it set, as the records may be half changed.
  bool in_call = false;
  bool observed = false;      ///< Set while a run's observer is called.
  bool scheduled = false;     ///< The scheduler was asked in this step.
  Time asleep_until = never;  ///< Set by a scheduler that idles, until something wakes it.
  bool awaits_peer = false;   ///< Likewise, if only another engine can let it go on.
  Obstacle while_asleep = Obstacle::step_running;
  WallClock::time_point began;  ///< Of this step.
  Duration bookkeeping{};       ///< Of the last step, which came after its time was taken and so counts in this one.

  const Plan& plan();
  void unpack_shipments();
  void start(const Plan& plan);
  void report_earlier_step();
  void complete();
  void judge_idling(const Plan& plan);
  void wait_for_copies(const Plan& plan);
  void advance_to(Time time);
  Setup new_setup() const;
  void start_policies();

  /// Makes a change from outside a step, which ends any sleep.
  void intervene(const auto& change) {
    require_between_steps();
    in_call = true;
    change();
    in_call = false;
    asleep_until = never;
    awaits_peer = false;
    watchdog.progressed();
  }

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

const StepReport& Core::launch(std::function<void(StepReport&)> completed) {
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
  return parts.report;
}

/// The scheduler grants tokens through `view`, and each grant takes its memory at once.
const Plan& Core::Parts::plan() {
  if (const Time wake = std::exchange(asleep_until, never); wake != never) advance_to(wake);
  awaits_peer = false;
  while_asleep = Obstacle::step_running;
  while (pool->unpin_one(moment.now)) {  // Ends the pins that have expired.
  }
  holds.announce();
  clear(report);
  moment.cache_time = {};
  planner.begin();
  scheduled = !requests.empty();
  began = WallClock::now();
  if (!shipments.empty()) unpack_shipments();
  if (offloader.is_active()) offloader.begin_plan();
  if (scheduled) policies.schedule(view);
  holds.announce();
  const Plan& settled = planner.settled_plan();  // Without the grants that were taken back.
  report.scheduler_time = WallClock::now() - began;
  return settled;
}

void Core::Parts::unpack_shipments() {
  for (Shipment& shipment : std::exchange(shipments, {})) {
    Sequence* sequence = requests.find(shipment.request);
    if (sequence != nullptr && !dock.unpack(*sequence, shipment)) planner.preempt(*sequence, PreemptionMode::recompute);
  }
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
  const Links& links = hierarchy.links();
  const bool ends_copies = links.needs_step() || (!links.is_modelled() && plan.next_landing != never);
  report.ran = !plan.granted.empty() || !plan.preempted.empty() || ends_copies || ticks_while_idle;
  if (!report.ran && !in_flight.ran) {
    if (scheduled) judge_idling(plan);
    report.wake = asleep_until;
    report.pool = pool->use();
    return;
  }
  const BatchOutput& output = executor.launch(plan, report);
  if (executor.runs_ahead()) report_earlier_step();
  report.duration = output.modelled_time ? *output.modelled_time
                                         : Duration(WallClock::now() - began + std::exchange(bookkeeping, {}));
  report.causes = output.causes;
  report.kernels = output.kernels;
  if (offloader.is_active()) wait_for_copies(plan);
}

/// The time that has passed is that of the step before the one just planned, and so are the tokens. So the report is.
/// After a pause there is no such step, and an empty one takes the time of the planning.
void Core::Parts::report_earlier_step() {
  if (!in_flight.ran) in_flight = {.waiting = report.resident + report.waiting, .pool = report.pool};
  std::swap(report, in_flight);
  report.ran = true;
  report.index = moment.step;
  report.start = moment.now;
}

/// The clock moves on, tokens are appended, and the requests that are done leave.
void Core::Parts::complete() {
  ++moment.plans;
  moment.now = report.end();
  executor.deliver_awaited_tokens(report);
  executor.hear_of_previous_step();
  if (report.ran) {
    const bool measured = config.has_tensors();
    const auto from = measured ? WallClock::now() : WallClock::time_point{};
    requests.charge_wait(report.obstacle, report.duration);  // For the account of what waiters waited for.
    executor.complete(planner.plan(), report);
    wiring.listeners.send(Stepped{report.batch, report.start, report.duration});
    if (offloader.is_active()) {
      hierarchy.links().hand_record_to(report);
      report.tier_bytes = {{0, Tiers(hierarchy).used(Tier::host), Tiers(hierarchy).used(Tier::disk)}};
    }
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
/// if there is a copy or a peer to wait for, a pin to end or an ending to hear of, which may be what it is waiting for.
void Core::Parts::judge_idling(const Plan& plan) {
  if (executor.has_unheard_endings()) return;
  const auto is_inbound = [](const Sequence* resident) { return resident->inbound.has_value(); };
  awaits_peer = !plan.rejected && (!lifecycle.leases().empty() || std::ranges::any_of(requests.running(), is_inbound));
  if (std::min(plan.wake, plan.next_landing) != never || awaits_peer) {
    asleep_until = std::min(plan.wake, plan.next_landing);
    while_asleep = plan.next_landing != never || awaits_peer ? report.obstacle : Obstacle::scheduler;
  } else if (!plan.rejected && !pool->unpin_one(never)) {
    planner.break_rule(fmt::format("ran nothing and did not call wake_at(), with {} waiting and {} running",
                                   requests.waiting_count(), requests.running_count()));
  } else {
    watchdog.progressed();
  }
}

void Core::Parts::wait_for_copies(const Plan& plan) {
  Links& links = hierarchy.links();
  const Duration stall = links.stall(report.duration, links.drained(hierarchy.free_on_device()), plan.loaded);
  report.causes[Cause::copies] += stall;
  report.duration += stall;
}

void Core::Parts::advance_to(Time time) {
  if (!std::isfinite(seconds(time))) throw InputError("the clock can only advance to a finite time");
  if (time <= moment.now) return;
  requests.charge_wait(while_asleep, time - moment.now);
  moment.now = time;
}

Setup Core::Parts::new_setup() const {
  const ModelWork work = work_of(config.model.shape);
  Setup setup;
  setup.shape = &config.model.shape;
  setup.block_size = info.block_size;
  setup.page = pool->page();
  setup.slot = pool->slot();
  setup.saved_state = pool->saved_state();
  setup.capacity = pool->capacity();
  setup.seed = info.seed;
  setup.token_operations = work.per_token;
  setup.pair_operations = work.per_pair;
  return setup;
}

void Core::Parts::start_policies() {
  const Setup& setup = setups[Tier::device] = new_setup();
  for (const Tier tier : lower_tiers) {
    Setup& lower = setups[tier] = setup;
    lower.tier = tier;
    lower.page = info.tiers[tier].page;
    lower.saved_state = info.tiers[tier].saved_state;
    lower.capacity = info.tiers[tier].capacity;
  }
  for (const auto& [tier, start] : wiring.starts) {
    start(setups[tier]);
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

RequestId Core::submit(std::shared_ptr<const Submission> submission, Time arrival, std::optional<RequestId> id,
                       const Leg& leg) {
  Parts& parts = *parts_;
  parts.require_between_steps();
  parts.require_unobserved();
  check_submission(*submission, parts.config.model.shape);
  // Even a refused arrival ends a sleep, or the step that reports it would jump over later arrivals.
  if (is_asleep()) parts.watchdog.excuse();
  parts.asleep_until = never;
  parts.awaits_peer = false;
  parts.in_call = true;
  const RequestId given = parts.lifecycle.arrive(std::move(submission), arrival, id, leg);
  parts.in_call = false;
  return given;
}

void Core::take_on(const Workload& workload, const Leg& leg) {
  Parts& parts = *parts_;
  if (parts.wiring.needs_length_hints && workload.lacks_predictions) {
    throw InputError(
        fmt::format("{} goes by predicted output lengths, and this load has none: give --length-hints NOISE, "
                    "where 0 is an oracle's",
                    parts.info.scheduler));
  }
  if (workload.must_fit) parts.lifecycle.require_all_to_fit(workload, leg);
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
  parts.intervene([&] { parts.lifecycle.end(*sequence, Ending::cancelled); });
  return true;
}

bool Core::empty_tiers_above(std::optional<Tier> kept) {
  Parts& parts = *parts_;
  parts.require_between_steps();
  if (parts.requests.running_count() > 0 || parts.offloader.has_swapped_requests()) return false;
  parts.in_call = true;
  while (parts.pool->unpin_one(never)) {
  }
  parts.hierarchy.empty_above(kept);
  parts.holds.announce();
  parts.in_call = false;
  return true;
}

void Core::show(const StepObserver& observer, const StepReport& report) {
  parts_->observed = true;
  observer(report);
  parts_->observed = false;
}

void Core::advance_to(Time time) { parts_->advance_to(time); }
void Core::abandon() noexcept { parts_->in_call = true; }

bool Core::busy() const {
  return !parts_->requests.empty() || parts_->lifecycle.has_outcomes() || parts_->in_flight.ran;
}
Time Core::now() const { return parts_->moment.now; }
Time Core::asleep_until() const { return parts_->asleep_until; }
bool Core::is_asleep() const { return parts_->asleep_until != never || parts_->awaits_peer; }
PoolUse Core::pool() const { return parts_->pool->use(); }
TierUse Core::tier_use(Tier tier) const { return parts_->hierarchy.use(tier); }
EventQueue& Core::events() const { return *parts_->events; }
const Backend& Core::backend() const { return *parts_->backend; }
const Model& Core::model() const { return parts_->config.model; }
const EngineInfo& Core::info() const { return parts_->info; }
const Measurements& Core::measurements() const { return parts_->wiring.measurements; }

// ---- For a fleet

void Core::withdraw(RequestId id) {
  Parts& parts = *parts_;
  parts.intervene([&] {
    parts.lifecycle.end_lease(id);
    Sequence* sequence = parts.requests.find(id);
    if (sequence != nullptr && !sequence->unheard_ending) parts.lifecycle.retire(*sequence, Ending::cancelled);
  });
}

std::optional<Outcome> Core::send_away(RequestId id) {
  std::optional<Outcome> outcome;
  parts_->intervene([&] { outcome = parts_->dock.send_away(id); });
  return outcome;
}

Tokens Core::lend(RequestId id, std::shared_ptr<const Submission> submission, Tokens most) {
  Tokens lent = 0;
  parts_->intervene([&] { lent = parts_->dock.lend(id, std::move(submission), most); });
  return lent;
}

void Core::receive(Shipment shipment) {
  parts_->intervene([&] { parts_->shipments.push_back(std::move(shipment)); });
}

Shipment Core::pack(RequestId id, std::optional<Tokens> from) {
  return timed(parts_->bookkeeping, [&] { return parts_->dock.pack(id, from); });
}

ReplicaMetrics Core::metrics() const {
  RequestTable& requests = parts_->requests;
  return {.running = requests.running_count(),
          .waiting = requests.waiting_count(),
          .waiting_tokens = requests.waiting_tokens(),
          .first_waiting_tokens = requests.waiting_count() > 0 ? requests.waiting_in_order().front().known() : 0,
          .kv_usage = Memory{pool().held()} / Memory{parts_->pool->capacity()}};
}

Tokens Core::reusable(std::shared_ptr<const Submission> submission) const {
  Sequence stranger;
  parts_->lifecycle.describe(stranger, std::move(submission));
  spell_out(stranger, parts_->config);
  return parts_->pool->probe(stranger).tokens;
}

Duration Core::estimate(const StepLoad& load, std::string_view policy) const {
  return parts_->config.estimate(load, policy);
}

StepLoad Core::empty_load() const { return parts_->config.no_load; }
std::span<const Reservation> Core::reservations() const { return parts_->planner.plan().reserved; }
const Request* Core::find(RequestId id) const { return parts_->requests.find(id); }
Requests Core::running() const { return parts_->view.resident(); }
Tokens Core::pool_tokens() const { return parts_->pool->capacity() / parts_->pool->page() * info().block_size; }
Tokens Core::room_for(Tokens tokens) const { return parts_->config.retention.room(all_tokens, 0, tokens); }
CacheLog& Core::cache_log() const { return parts_->pool->tree().log(); }
const CodecTable& Core::codecs() const { return parts_->config.codecs; }
Setup Core::new_setup() const { return parts_->new_setup(); }
PoolExtent Core::extent() const { return pool_extent(parts_->config); }
bool Core::foresees_requests() const { return parts_->wiring.listeners.want<PrefixForeseen>(); }

}  // namespace serve::detail
