#include "src/results/explanation.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

const char* why_the_queue_stood(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::token_budget:
      return "waits: the step's token budget is spent";
    case Obstacle::sequence_cap:
      return "waits: --max-num-seqs requests are resident";
    case Obstacle::memory:
      return "waits: there is no memory for the head of the queue";
    case Obstacle::scheduler:
      return "waits: the scheduler admits no more, though nothing stops it";
    default:
      return "waits: the step was planned before it arrived";
  }
}

}  // namespace

Explanation::Explanation(RequestId id, const Workload& workload) : id_(id) {
  if (number(id) >= std::ssize(workload.arrivals)) {
    throw InputError(
        fmt::format("--explain {}: the workload has only {} requests", number(id), workload.arrivals.size()));
  }
}

void Explanation::record(const StepReport& report) {
  if (report.ran && !ended_) {
    std::string what = describe(report);
    if (stretches_.empty() || stretches_.back().what != what) {
      stretches_.push_back({.what = std::move(what), .start = report.start, .first_step = report.index});
    }
    stretches_.back().end = report.end();
    stretches_.back().last_step = report.index;
  }
  ended_ = ended_ || std::ranges::count(report.ended, id_, &Outcome::id) > 0;
}

std::string Explanation::describe(const StepReport& report) {
  const bool admitted = std::ranges::count(report.admitted, id_) > 0;
  if (std::ranges::count(report.preempted, id_) > 0 && !admitted) {
    resident_ = false;
    return fmt::format("is preempted; the {} residents that stay hold {} in pages and {} in states", report.resident,
                       format_size(report.pool.pages), format_size(report.pool.states));
  }
  resident_ = resident_ || admitted;
  const auto work = std::ranges::find(report.batch, id_, &Work::request);
  if (work == report.batch.end())
    return resident_ ? "is paused, and keeps its memory" : why_the_queue_stood(report.obstacle);
  if (admitted) return fmt::format("is admitted with {} tokens cached, and computes {}", work->start, work->count);
  return work->count - work->drafts == 1 && work->samples ? "decodes" : "prefills";
}

std::string Explanation::text(const Result& result) const {
  const RequestRecord& request = result.requests[number(id_)];
  const auto line = [&](Time time, const std::string& steps, const std::string& what) {
    return fmt::format("{:10.3f} s  {:<20}{}\n", seconds(time - result.start), steps, what);
  };
  std::string text = fmt::format("Request {}\n", number(id_));
  text += line(request.arrival, "", fmt::format("arrives with {} tokens", request.prompt_length));
  for (const Stretch& stretch : stretches_) {
    if (stretch.end <= request.arrival || stretch.start >= request.end) continue;
    std::string steps = fmt::format("steps {} to {}", stretch.first_step, stretch.last_step);
    if (stretch.first_step == stretch.last_step) steps = fmt::format("step {}", stretch.first_step);
    if (stretch.start < request.arrival) steps = fmt::format("up to step {}", stretch.last_step);
    text += line(std::max(stretch.start, request.arrival), steps, stretch.what);
  }
  const std::string ending = request.completed() ? fmt::format("ends with {} tokens", request.generated)
                                                 : fmt::format("is {}: {}", name_of(request.ending), request.reason);
  return text + line(request.end, "", ending);
}

}  // namespace serve::detail
