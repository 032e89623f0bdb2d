#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <serve/study/metrics.hpp>

namespace serve::detail {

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
  void measure_completed(const Records& requests, Metrics& metrics);
  Distribution token_gaps(const Records& requests);
  void measure_peaks(const Records& requests, Metrics& metrics) const;

  const Result& result_;
  const Workload& workload_;
  Slo goodput_;
  double duration_;
  std::vector<bool> counts_;  ///< By request: it is in neither the warm-up nor the drain.

  std::vector<double> gaps_;             ///< From each step's end to the next one's, rising.
  std::vector<std::size_t> gap_before_;  ///< By step: its place in `gaps_`.
  std::vector<std::int64_t> tally_;      ///< By that place. All 0 between two calls.
};

}  // namespace serve::detail
