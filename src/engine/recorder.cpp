#include "src/engine/recorder.hpp"

#include <algorithm>
#include <utility>

namespace serve {
namespace detail {

Recorder::Recorder(const EngineInfo& info, const Measurements& measurements, std::int64_t requests, Time start)
    : measurements_(&measurements), result_{.engine = info, .start = start, .end = start} {
  result_.requests.resize(requests);
  open_runs_.resize(requests);
  for (const Measurements::Gauge& gauge : measurements.all()) {
    result_.measurements.push_back({.key = gauge.key});
  }
  read_series(start);
}

void Recorder::record(const StepReport& report) {
  for (const Generated& token : report.tokens) {
    record_token(token);
  }
  for (const Outcome& outcome : report.ended) {
    static_cast<Outcome&>(result_.requests[number(outcome.id)]) = outcome;
    close_run(outcome.id, 0);
    result_.end = std::max(result_.end, outcome.end);
  }
  add_to_totals(report);
  read_series(report.end());
  if (!report.ran) return;
  if ((result_.step_ends.size() & (snapshot_spacing_ - 1)) == 0) take_snapshot(report);
  result_.step_ends.push_back(report.end());
}

Result Recorder::finish() {
  for (std::size_t i = 0; i < result_.measurements.size(); ++i) {
    result_.measurements[i].value = measurements_->all()[i].read();
  }
  return std::move(result_);
}

void Recorder::record_token(const Generated& token) {
  const std::int64_t step = std::ssize(result_.step_ends);
  StepRun& run = open_runs_[number(token.request)];
  if (run.first + run.count != step) close_run(token.request, step);
  ++run.count;
  if (result_.engine.backend.has_tensors) result_.requests[number(token.request)].output.push_back(token.sample);
}

void Recorder::close_run(RequestId request, std::int64_t next_first) {
  const StepRun run = std::exchange(open_runs_[number(request)], {.first = next_first});
  if (run.count > 0) result_.requests[number(request)].token_steps.push_back(run);
}

void Recorder::add_to_totals(const StepReport& report) {
  Totals& totals = result_.totals;
  totals.peak_running = std::max(totals.peak_running, report.resident);
  totals.peak_waiting = std::max(totals.peak_waiting, report.waiting);
  totals.peak_pool_held = std::max(totals.peak_pool_held, report.pool.held());
  totals.checkpoints_saved += report.checkpoints_saved;
  totals.checkpoints_skipped += report.checkpoints_skipped;
  totals.thinnings += report.thinnings;
  totals.freed_by_thinning += report.freed_by_thinning;
  totals.computed_tokens += report.load.tokens();
  totals.generated_tokens += std::ssize(report.tokens);
  totals.preemptions += std::ssize(report.preempted);
  totals.causes += report.causes;
  totals.kernels += report.kernels;
  totals.scheduler_time += report.scheduler_time;
  totals.cache_time += report.cache_time;
  totals.drafter_time += report.drafter_time;
  if (result_.engine.has_lower_tier()) {
    totals.traffic += report.traffic;
    for (const Tier tier : lower_tiers) {
      totals.peak_tier_bytes[tier] = std::max(totals.peak_tier_bytes[tier], report.tier_bytes[tier]);
    }
  }
  totals.drafts.decodes += report.load.decodes + report.load.verifications;
  for (const Drafted& draft : report.drafts) {
    totals.drafts.add(draft);
  }
  if (report.load.mixed()) {
    totals.mixed_time += report.duration;
  } else if (report.load.tokens() > 0) {
    (report.load.has_prompts() ? totals.prefill_time : totals.decode_time) += report.duration;
  }
}

void Recorder::take_snapshot(const StepReport& report) {
  constexpr std::size_t most = 512;
  std::vector<Snapshot>& snapshots = result_.snapshots;
  if (snapshots.size() == most) {
    for (std::size_t i = 1; i < most / 2; ++i) {
      snapshots[i] = snapshots[2 * i];
    }
    snapshots.resize(most / 2);
    snapshot_spacing_ *= 2;
  }
  const Totals& totals = result_.totals;
  snapshots.push_back(
      {report.end(), report.resident, report.waiting, report.pool, totals.generated_tokens, totals.preemptions});
}

void Recorder::read_series(Time now) {
  for (std::size_t i = 0; i < result_.measurements.size(); ++i) {
    const Measurements::Gauge& gauge = measurements_->all()[i];
    if (!gauge.series) continue;
    std::vector<Measurement::Point>& points = result_.measurements[i].points;
    const double value = gauge.read();
    if (points.empty() || points.back().value != value) points.push_back({now, value});
  }
}

}  // namespace detail

std::vector<Time> Result::token_times(const RequestRecord& request) const {
  std::vector<Time> times;
  for (const StepRun& run : request.token_steps) {
    times.insert(times.end(), step_ends.begin() + run.first, step_ends.begin() + run.first + run.count);
  }
  return times;
}

}  // namespace serve
