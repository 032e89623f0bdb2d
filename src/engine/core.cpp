#include <algorithm>
#include <chrono>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/engine/core.hpp>
#include <serve/memory/prefix_tree.hpp>

#include "src/engine/executor.hpp"
#include "src/engine/intake.hpp"
#include "src/engine/set_up.hpp"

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

}  // namespace

struct Core::Parts {
  EngineState state;
  Watchdog watchdog;
  Planner planner{state};
  Step step{planner};
  Executor executor{state, watchdog};

  std::int64_t next_id = 0;
  /// Set while a policy or the back end may be called. An exception leaves it set, as the records may be half changed.
  bool in_call = false;
  bool observed = false;        ///< Set while a run's observer is called.
  bool scheduled = false;       ///< The scheduler was asked in this step.
  Time asleep_until = never;    ///< Set by a scheduler that idles, until something wakes it.
  WallClock::time_point began;  ///< Of this step.
  Duration bookkeeping{};       ///< Of the last step, which came after its time was taken and so counts in this one.

  void require_between_steps() const {
    if (in_call) throw Error("the engine was called during a step, or after an error in a policy, a step or a run");
  }

  void require_unobserved() const {
    if (observed) throw Error("an observer of run() cannot submit or step; drive the engine with step() instead");
  }

  /// A step in which the scheduler granted and preempted nothing is lawful if it sleeps, if it rejected a request, or
  /// if there is a pin to end, which may be what it is waiting for.
  void judge_idling() {
    const Plan& plan = planner.plan();
    if (plan.wake != never) {
      asleep_until = plan.wake;
    } else if (!plan.rejected && !state.layout->unpin_one(never)) {
      planner.break_rule(fmt::format("ran nothing and did not call wake_at(), with {} waiting and {} resident",
                                     state.roster.waiting_count(), state.roster.resident_count()));
    } else {
      watchdog.progressed();
    }
  }
};

Core::Core(const Model& model, const EngineOptions& options, Policies policies) : parts_(std::make_unique<Parts>()) {
  set_up(parts_->state, model, options, std::move(policies));
  if (options.checks_only) abandon();
}

Core::~Core() = default;

RequestId Core::submit(std::shared_ptr<const Submission> submission, Time arrival, std::optional<RequestId> id) {
  parts_->require_between_steps();
  parts_->require_unobserved();
  EngineState& state = parts_->state;
  check_submission(*submission, state.model.shape);
  Sequence& sequence = state.roster.create(id.value_or(RequestId{parts_->next_id}));
  parts_->next_id = std::max(parts_->next_id, number(sequence.id) + 1);

  static_cast<Labels&>(sequence) = submission->labels;
  sequence.arrival = arrival;
  sequence.prompt_length = submission->prompt.size();
  sequence.limit = std::min(submission->max_tokens, state.info.max_model_len - sequence.prompt_length);
  sequence.output_length = std::min(submission->output_length.value_or(all_tokens), sequence.limit);
  sequence.max_tokens = OutputLimit(sequence.limit, submission->limit_is_exact ? state.hindsight_was_read : nullptr);
  sequence.attributes.report_to(state.hindsight_was_read);
  sequence.may_stop = has_stop_tokens(*submission, state.model);
  sequence.is_penalised = submission->sampling.repetition_penalty != 1 || submission->sampling.min_tokens > 0;
  if (submission->sampling.min_tokens > 0) {
    sequence.stop_tokens = state.model.stop_tokens;  // Even with `ignore_eos`, as in vLLM.
    std::ranges::copy(submission->stop_tokens, std::back_inserter(sequence.stop_tokens));
  }
  sequence.seed = submission->sampling.seed.value_or(random_bits(state.info.seed, number(sequence.id)));
  sequence.waits[Obstacle::step_running] = state.moment.now - arrival;
  sequence.submission = std::move(submission);
  sequence.first_thinning = state.retention.first_thinning(sequence.prompt_length, sequence.limit);
  sequence.longest_hit = state.retention.longest_hit(sequence.first_thinning);

  // Even a refused arrival ends a sleep, or the step that reports it would jump over later arrivals.
  if (std::exchange(parts_->asleep_until, never) != never) parts_->watchdog.excuse();
  parts_->in_call = true;
  if (std::string reason = reason_to_refuse(*sequence.submission, state); !reason.empty()) {
    state.end(sequence, Ending::refused, std::move(reason));
  } else {
    state.roster.enqueue(sequence);
    state.wiring.listeners.send(Arrived{sequence});
  }
  parts_->in_call = false;
  return sequence.id;
}

void Core::take_on(const Workload& workload) {
  EngineState& state = parts_->state;
  check_workload_suits(workload, state);
  if (workload.hints_are_exact && state.info.reads_length_hints) state.info.oracle = true;
  if (!state.wiring.listeners.want<PrefixForeseen>()) return;
  // How long a request takes is not known yet, so one that follows another counts from when that one is due.
  std::vector<std::pair<Duration, std::int64_t>> due;
  for (const Arrival& arrival : workload.arrivals) {
    const Duration earliest = arrival.after ? due[*arrival.after].first + arrival.delay : Duration{};
    due.emplace_back(std::max(arrival.at, earliest), std::ssize(due));
  }
  std::ranges::sort(due);
  parts_->in_call = true;
  for (const auto& [time, index] : due) {
    const Submission& request = workload.arrivals[index].request;
    if (!reason_to_refuse(request, state).empty()) continue;
    const std::vector<TokenId> text = request.prompt.spell(state.model.text_vocabulary);
    const auto keys = page_keys(std::span(text).first(text.size() - 1), request.cache_salt, state.info.block_size);
    state.wiring.listeners.send(PrefixForeseen{RequestId{index}, keys});
  }
  parts_->in_call = false;
}

bool Core::cancel(RequestId id) {
  parts_->require_between_steps();
  Sequence* sequence = parts_->state.roster.find(id);
  if (sequence == nullptr) return false;
  sequence->pin_until = {};
  parts_->in_call = true;
  parts_->state.end(*sequence, Ending::cancelled);
  parts_->in_call = false;
  parts_->asleep_until = never;
  parts_->watchdog.progressed();
  return true;
}

bool Core::reset_prefix_cache() {
  parts_->require_between_steps();
  EngineState& state = parts_->state;
  if (state.roster.resident_count() > 0) return false;
  parts_->in_call = true;
  while (state.layout->unpin_one(never)) {
  }
  state.layout->evict_all();
  parts_->in_call = false;
  return true;
}

void Core::advance_to(Time time) {
  EngineState& state = parts_->state;
  if (!std::isfinite(seconds(time))) throw InputError("the clock can only advance to a finite time");
  if (time <= state.moment.now) return;
  state.roster.charge_wait(Obstacle::scheduler, time - state.moment.now);
  state.moment.now = time;
}

void Core::abandon() noexcept { parts_->in_call = true; }

Step* Core::begin_step() {
  parts_->require_between_steps();
  parts_->require_unobserved();
  EngineState& state = parts_->state;
  if (const Time wake = std::exchange(parts_->asleep_until, never); wake != never) advance_to(wake);
  while (state.layout->unpin_one(state.moment.now)) {
  }
  clear(state.report);
  state.report.index = state.moment.step;
  state.report.start = state.moment.now;
  state.moment.cache_time = {};
  parts_->planner.begin();
  parts_->in_call = true;
  parts_->scheduled = !state.roster.empty();
  parts_->began = WallClock::now();
  return parts_->scheduled ? &parts_->step : nullptr;
}

void Core::execute() {
  EngineState& state = parts_->state;
  StepReport& report = state.report;
  const Plan& plan = parts_->planner.settled_plan();
  report.scheduler_time = WallClock::now() - parts_->began;
  report.resident = state.roster.resident_count();
  report.waiting = state.roster.waiting_count();
  report.obstacle = parts_->planner.obstacle();
  if (plan.rejected) parts_->watchdog.progressed();

  const bool ticks_while_idle = !state.info.backend.has_tensors && state.info.profile->fixed_step;
  report.ran =
      parts_->scheduled ? !plan.granted.empty() || !report.preempted.empty() : ticks_while_idle && state.news.empty();
  if (!report.ran) {
    if (parts_->scheduled) parts_->judge_idling();
    report.wake = parts_->asleep_until;
    report.pool = state.layout->use();
    return;
  }
  const BatchOutput& output = parts_->executor.execute(plan);
  if (output.modelled_time) {
    report.duration = *output.modelled_time;
  } else {
    report.duration = WallClock::now() - parts_->began + std::exchange(parts_->bookkeeping, {});
  }
  report.causes = output.causes;
  report.kernels = output.kernels;
}

const StepReport& Core::finish_step() {
  EngineState& state = parts_->state;
  StepReport& report = state.report;
  if (report.ran) {
    const bool measured = state.info.backend.has_tensors;
    const auto began = measured ? WallClock::now() : WallClock::time_point{};
    state.moment.now = report.end();
    state.roster.charge_wait(report.obstacle, report.duration);
    parts_->executor.commit(parts_->planner.plan());
    state.wiring.listeners.send(Stepped{report.batch, report.start, report.duration});
    if (measured) parts_->bookkeeping = WallClock::now() - began;
  }
  if (parts_->scheduled && parts_->watchdog.tick()) {
    parts_->planner.break_rule(
        fmt::format("made no progress: in {} steps no request passed its furthest position", Watchdog::patience));
  }
  state.moment.step += report.ran ? 1 : 0;
  report.cache_time = state.moment.cache_time;
  report.pool_after = state.layout->use();
  state.info.oracle = state.info.oracle || *state.hindsight_was_read;
  std::swap(report.ended, state.news);
  parts_->in_call = false;
  return report;
}

void Core::show(const StepObserver& observer, const StepReport& report) {
  parts_->observed = true;
  observer(report);
  parts_->observed = false;
}

bool Core::busy() const { return !parts_->state.roster.empty() || !parts_->state.news.empty(); }
Time Core::now() const { return parts_->state.moment.now; }
Time Core::asleep_until() const { return parts_->asleep_until; }
PoolUse Core::pool() const { return parts_->state.layout->use(); }
const Model& Core::model() const { return parts_->state.model; }
const EngineInfo& Core::info() const { return parts_->state.info; }
const Measurements& Core::measurements() const { return parts_->state.wiring.measurements; }

}  // namespace serve::detail
