// Says what held a run back: first what kept requests waiting, then where the steps' time went. What they waited for
// need not be a bottleneck. A device that is busy fills any pool, and may only be slowed by a larger one.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/study/metrics.hpp>

#include "src/results/result_file.hpp"
#include "src/results/tables.hpp"

namespace serve::detail {
namespace {

bool is_later_turn(const Arrival& arrival, bool is_trace) {
  return arrival.after && (is_trace || arrival.request.labels.turn > 0);
}

/// The mean number of requests that were due and had no token yet, from `start` to `end`. A queue in the client counts
/// too.
double mean_queue(const Workload& workload, const Result& result, bool is_trace, Time start, Time end) {
  Duration waited{};
  for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
    const Arrival& arrival = workload.arrivals[i];
    const RequestRecord& request = result.requests[i];
    const Time due = is_later_turn(arrival, is_trace) ? request.arrival : result.start + arrival.at;
    waited += std::max(Duration{}, std::min({request.first_token, request.end, end}) - std::max(due, start));
  }
  return waited / (end - start);
}

/// Compares the second quarter of the arrivals with the last. A queue that grows steadily is then 7/3 times as long,
/// and one that is just stable wanders by about the root of the number of requests.
bool queue_grew(const Workload& workload, const Result& result, bool is_trace, Duration span) {
  const auto in_quarter = [&](int quarter) {
    return mean_queue(workload, result, is_trace, result.start + span * quarter / 4,
                      result.start + span * (quarter + 1) / 4);
  };
  const double early = in_quarter(1);
  const double late = in_quarter(3);
  return late > 1.5 * early && late - early > std::sqrt(static_cast<double>(workload.arrivals.size()));
}

}  // namespace

OfferedLoad offered_load(const WorkloadOptions& options, const Workload& workload, const Result& result) {
  const bool is_trace = !options.trace.source.empty();
  OfferedLoad load;
  Duration span{};
  for (const Arrival& arrival : workload.arrivals) {
    load.jobs += is_later_turn(arrival, is_trace) ? 0 : 1;
    span = std::max(span, arrival.at);
  }
  const bool has_times = options.request_rate ? std::isfinite(*options.request_rate) : is_trace;
  if (!has_times || span == Duration{}) return load;
  load.arrival_rate = static_cast<double>(workload.arrivals.size()) / seconds(span);
  load.overloaded = queue_grew(workload, result, is_trace, span);
  return load;
}

}  // namespace serve::detail

namespace serve {
namespace {

/// A queue that takes less of the requests' time than this is no bottleneck.
constexpr double notable_wait = 0.1;
/// The share of a run for which a link is busy, from which on it sets the throughput.
constexpr double saturated = 0.9;

std::string limit_behind(Obstacle obstacle, const Result& result) {
  const EngineInfo& engine = result.engine;
  const std::int64_t seated = result.totals.peak_running;
  switch (obstacle) {
    case Obstacle::memory:
      return fmt::format("cache memory, which held at most {} request{}", seated, seated == 1 ? "" : "s");
    case Obstacle::sequence_cap:
      return fmt::format("--max-num-seqs {}", engine.max_num_seqs);
    case Obstacle::token_budget:
      return fmt::format("the budget of {} tokens a step", engine.max_num_batched_tokens);
    case Obstacle::copy:
      return engine.fleet ? "copies from another replica or a lower tier" : "copies from the host or the disk";
    default:
      return fmt::format("the admission rule of {}", engine.scheduler);
  }
}

std::string why_requests_waited(const Result& result, const Metrics& metrics) {
  const auto wait = detail::longest_wait(metrics);
  if (!wait) return "Requests hardly queued, so the length of a step sets their latency";
  return fmt::format("Requests spent {:.0f}% of their time waiting for {}", 100 * wait->share,
                     limit_behind(wait->obstacle, result));
}

std::string where_time_went(const Result& result) {
  const Totals& totals = result.totals;
  const auto largest = [](const auto& parts, Duration whole, const auto& names) {
    const auto part = std::ranges::max_element(parts);
    return fmt::format(", and {:.0f}% of the steps' time went to {}", 100 * (*part / whole),
                       names[part - parts.begin()]);
  };
  if (totals.causes.total() > Duration{} && !result.engine.backend.has_tensors) {
    constexpr std::array<const char*, cause_count> causes{"streaming the weights",
                                                          "matrix arithmetic",
                                                          "reading keys and values",
                                                          "attention's arithmetic",
                                                          "recurrent states",
                                                          "fixed and host costs",
                                                          "the modelled engine's quirks",
                                                          "communication between the GPUs",
                                                          "waiting for copies"};
    return largest(totals.causes.parts, totals.causes.total(), causes);
  }
  const std::array kinds{totals.decode_time, totals.prefill_time, totals.mixed_time};
  const Duration busy = kinds[0] + kinds[1] + kinds[2];
  return busy > Duration{}
             ? largest(kinds, busy, std::array{"decoding", "prefill", "steps that mix prefill and decoding"})
             : "";
}

}  // namespace

std::optional<detail::LongestWait> detail::longest_wait(const Metrics& metrics) {
  // Arriving during a step is a part of any server's latency, not a sign of load.
  Waits waits = metrics.waits;
  waits[Obstacle::step_running] = {};
  // A budget that goes to recomputing what was preempted is short for want of memory.
  if (2 * metrics.recomputed_tokens > metrics.total_input_tokens + metrics.total_output_tokens) {
    waits[Obstacle::memory] += std::exchange(waits[Obstacle::token_budget], {});
  }
  const auto* const longest = std::ranges::max_element(waits.parts);
  const double lifetimes = metrics.e2el.mean() * static_cast<double>(metrics.completed);
  const double queued = seconds(std::reduce(waits.parts.begin(), waits.parts.end()));
  if (queued <= notable_wait * lifetimes) return std::nullopt;
  return LongestWait{static_cast<Obstacle>(longest - waits.parts.begin()), seconds(*longest) / lifetimes};
}

std::string bottleneck(const Result& result, const Metrics& metrics) {
  if (metrics.completed == 0) return "No request completed.";
  if (metrics.failed > 0) {
    return fmt::format("{} requests failed, so this run does not show what would hold the whole load back.",
                       metrics.failed);
  }
  // Memory that is held for a handover is short because the link is slow.
  if (const detail::BusiestLink link = detail::busiest_link(result); link.share >= saturated) {
    return fmt::format("The bottleneck is the link {}, which was busy for {:.0f}% of the run.", link.name,
                       100 * link.share);
  }
  return why_requests_waited(result, metrics) + where_time_went(result) + ".";
}

}  // namespace serve
