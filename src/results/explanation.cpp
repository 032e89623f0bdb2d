// What `--explain` says of one request.

#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/results/observers.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

const char* why_the_queue_stood(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::token_budget:
      return "waits: the step's token budget is spent";
    case Obstacle::sequence_cap:
      return "waits: --max-num-seqs requests are running";
    case Obstacle::memory:
      return "waits: there is no memory for the head of the queue";
    case Obstacle::scheduler:
      return "waits: the scheduler admits no more, though nothing stops it";
    case Obstacle::copy:
      return "waits: what it or one before it reuses is on its way from a lower tier or a replica";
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
    auto& [is_running, stretches] = stays_[report.replica];
    std::string what = describe(report, is_running);
    if (stretches.empty() || stretches.back().what != what) {
      stretches.push_back({.what = std::move(what), .start = report.start, .first_step = report.index});
    }
    stretches.back().end = report.end();
    stretches.back().last_step = report.index;
  }
  for (const Handover& handover : report.handovers) {
    if (handover.request != id_) continue;
    if (moves_.empty() || moves_.back().is_last) {
      moves_.push_back(handover);
    } else {
      moves_.back().bytes += handover.bytes;
      moves_.back().end = handover.end;
      moves_.back().is_last = handover.is_last;
    }
  }
  ended_ = ended_ || std::ranges::count(report.ended, id_, &Outcome::id) > 0;
}

std::string Explanation::describe(const StepReport& report, bool& is_running) const {
  const bool admitted = std::ranges::count(report.admitted, id_) > 0;
  if (std::ranges::count(report.preempted, id_) > 0 && !admitted) {
    is_running = false;
    return fmt::format("is preempted; the {} running requests that stay hold {} in pages and {} in states",
                       report.resident, format_size(report.pool.pages), format_size(report.pool.states));
  }
  is_running = is_running || admitted;
  const auto work = std::ranges::find(report.batch, id_, &Work::request);
  if (work == report.batch.end())
    return is_running ? "is paused, and keeps its memory" : why_the_queue_stood(report.obstacle);
  if (admitted) return fmt::format("is admitted with {} tokens cached, and computes {}", work->start, work->count);
  return work->count - work->drafts == 1 && work->samples ? "decodes" : "prefills";
}

std::string Explanation::steps_of(const Stretch& stretch, Time since) {
  if (stretch.start < since) return fmt::format("up to step {}", stretch.last_step);
  if (stretch.first_step == stretch.last_step) return fmt::format("step {}", stretch.first_step);
  return fmt::format("steps {} to {}", stretch.first_step, stretch.last_step);
}

std::string Explanation::text(const Result& result) const {
  const RequestRecord& request = result.requests[number(id_)];
  std::multimap<Time, std::string> lines;
  const auto add = [&](Time time, const std::string& steps, const std::string& what) {
    lines.emplace(time, fmt::format("{:10.3f} s  {:<19} {}\n", seconds(time - result.start), steps, what));
  };
  add(request.arrival, "", fmt::format("arrives with {} tokens", request.prompt_length));
  Time since = request.arrival;
  for (const auto [replica, until] : result.engine.fleet ? request.visits : std::vector<Visit>{{{}, request.end}}) {
    if (result.engine.fleet) add(since, "", fmt::format("goes to replica {}", number(replica)));
    for (const Stretch& stretch : stays_.contains(replica) ? stays_.at(replica).stretches : std::vector<Stretch>()) {
      if (stretch.end <= since || stretch.start >= until) continue;
      const Time from = std::max(stretch.start, since);
      const auto is_awaited = [&, to = replica](const Handover& move) { return move.to == to && move.end > from; };
      const bool is_out_of_the_queue = stretch.what == why_the_queue_stood(Obstacle::step_running);
      const bool loads = is_out_of_the_queue && std::ranges::any_of(moves_, is_awaited);
      add(from, steps_of(stretch, since), loads ? "waits for its cache" : stretch.what);
    }
    since = until;
  }
  for (const Handover& move : moves_) {
    add(move.start, "",
        fmt::format("{} of its cache go from replica {} to {}, in {:.3f} s", format_size(move.bytes), number(move.from),
                    number(move.to), seconds(move.end - move.start)));
  }
  add(request.end, "",
      request.completed() ? fmt::format("ends with {} tokens", request.generated)
                          : fmt::format("is {}: {}", name_of(request.ending), request.reason));
  std::string text = fmt::format("Request {}\n", number(id_));
  for (const auto& [time, line] : lines) {
    text += line;
  }
  return text;
}

}  // namespace serve::detail
