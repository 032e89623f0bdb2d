#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/engine/replay.hpp>
#include <serve/sim/profile.hpp>

#include "src/engine/client.hpp"
#include "src/engine/front_end.hpp"
#include "src/engine/intake.hpp"
#include "src/engine/recorder.hpp"

namespace serve::detail {
namespace {

constexpr std::int64_t max_empty_steps = 1'000'000;

void check_workload(const Workload& workload, const ModelShape& shape) {
  const auto is_span = [](Duration time) { return time >= Duration{} && time < forever; };
  for (std::int64_t index = 0; index < std::ssize(workload.arrivals); ++index) {
    const Arrival& arrival = workload.arrivals[index];
    try {
      if (!is_span(arrival.at) || !is_span(arrival.delay)) throw InputError("its time must be finite, and 0 or more");
      if (arrival.after && (*arrival.after < 0 || *arrival.after >= index)) {
        throw InputError(fmt::format("it follows request {}, which is not an earlier one", *arrival.after));
      }
      check_submission(arrival.request, shape);
    } catch (const InputError& error) {
      throw InputError(fmt::format("request {}: {}", index, error.what()));
    }
  }
}

}  // namespace

struct Replay::Parts {
  Core* core;
  const Workload* workload;
  const DeviceProfile* habits;
  Client client;
  Recorder recorder;
  std::int64_t unfinished;
  FrontEnd front_end{*habits};
  Time last_start = never;  ///< Of the step that has just run.
  std::int64_t empty_steps = 0;

  /// Under a fixed step, idle time passes as empty steps. `ahead` of them are left until the next arrival.
  void count_empty_step(double ahead) {
    if (static_cast<double>(empty_steps++) + ahead <= max_empty_steps) return;
    throw InputError(
        fmt::format("the device {} steps while it is idle, and this load would take more than {} such steps",
                    habits->name, max_empty_steps));
  }

  /// Says whether any request arrived.
  bool submit_until(Time horizon) {
    bool any = false;
    front_end.deliver(client, horizon, [&](std::int64_t index, Time sent) {
      // The workload outlives the run, so this pointer owns nothing.
      const std::shared_ptr<const Submission> request(std::shared_ptr<void>(), &workload->arrivals[index].request);
      core->submit(request, sent, RequestId{index});
      any = true;
    });
    return any;
  }

  /// It takes several looks, as the front end knows when a request comes out only once it has started on it.
  void sleep_until_woken() {
    const Time wake = core->asleep_until();
    do {
      core->advance_to(std::min(front_end.next_arrival(client), wake));
    } while (!submit_until(core->now()) && core->now() < wake);
  }
};

Replay::Replay(Core& core, const Workload& workload) {
  if (core.busy()) throw Error("run() needs an idle engine, but requests from submit() are still in it");
  check_workload(workload, core.model().shape);
  core.take_on(workload);
  const std::int64_t count = std::ssize(workload.arrivals);
  parts_ = std::make_unique<Parts>(Parts{&core, &workload, &habits_of(core.info()), Client(workload, core.now()),
                                         Recorder(core.info(), core.measurements(), count, core.now()), count});
}

// If a run ends in an exception, nothing may go on pointing into its workload.
Replay::~Replay() {
  if (parts_->unfinished > 0) parts_->core->abandon();
}

bool Replay::feed() {
  if (parts_->unfinished == 0) return false;
  Core& core = *parts_->core;
  const DeviceProfile& habits = *parts_->habits;
  if (habits.plans_ahead && core.busy() && parts_->last_start != never) {
    parts_->submit_until(parts_->last_start);
    return true;
  }
  if (!core.busy()) parts_->front_end.take_up(parts_->client);
  const Time next = parts_->front_end.next_arrival(parts_->client);
  const bool ticks_instead = habits.fixed_step && next - core.now() >= *habits.fixed_step;
  if (!core.busy() && ticks_instead) parts_->count_empty_step((next - core.now()) / *habits.fixed_step);
  if (!core.busy() && !ticks_instead) core.advance_to(next);
  if (core.asleep_until() != never) parts_->sleep_until_woken();
  parts_->submit_until(core.now());
  return true;
}

void Replay::record(const StepReport& report) {
  parts_->last_start = report.ran ? report.start : never;
  parts_->unfinished -= std::ssize(report.ended);
  for (const Outcome& outcome : report.ended) {
    parts_->client.ended(number(outcome.id), outcome.end);
  }
  parts_->recorder.record(report);
}

Result Replay::finish() {
  Result result = parts_->recorder.finish();
  result.engine.oracle = parts_->core->info().oracle;
  return result;
}

}  // namespace serve::detail
