#include "src/results/offered_load.hpp"

#include <algorithm>
#include <cmath>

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
