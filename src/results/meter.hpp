#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <serve/study/metrics.hpp>

namespace serve::detail {

/// A conversation or an agent's job.
struct Job {
  std::size_t first = 0;  ///< The number of its request that arrived first.
  Time start = never;
  Time end;  ///< `never` unless all its requests completed.
  std::int64_t requests = 0;
  Tokens prompt_tokens = 0;
  Tokens generated = 0;
  Tokens prefix_hit_tokens = 0;
  std::int64_t preemptions = 0;
};

/// By conversation, of the requests with these numbers.
std::map<std::int64_t, Job> jobs_of(const Result& result, const Workload& workload,
                                    std::span<const std::size_t> requests);
std::map<std::int64_t, Job> jobs_of(const Result& result, const Workload& workload);

/// Measures any number of groups of one run's requests. What they all need is worked out once, so that a group costs
/// little more than its own tokens.
class Meter {
 public:
  /// Both must outlive it. It ignores `options.include`.
  Meter(const Result& result, const Workload& workload, const MetricOptions& options);

  /// Of the requests with these numbers, which rise.
  Metrics measure(std::span<const std::size_t> requests);

 private:
  using Records = std::vector<const RequestRecord*>;

  void leave_out_ends(double warm_up, double drain);
  bool meets_itl_and_jct(const RequestRecord& request, const Labels& labels) const;
  void measure_completed(const Records& requests, Metrics& metrics);
  Distribution token_gaps(const Records& requests);
  void measure_peaks(const Records& requests, Metrics& metrics) const;

  const Result& result_;
  const Workload& workload_;
  Slo goodput_;
  Duration itl_target_;
  Duration jct_target_;
  std::map<std::int64_t, Job> whole_jobs_;  ///< Only with that target. A group may have a part of a job.
  double duration_;
  std::vector<bool> counts_;  ///< By request: it is in neither the warm-up nor the drain.

  std::vector<double> gaps_;             ///< From each step's end to the next one's, rising.
  std::vector<std::size_t> gap_before_;  ///< By step: its place in `gaps_`.
  std::vector<std::int64_t> tally_;      ///< By that place. All 0 between two calls.
};

}  // namespace serve::detail
