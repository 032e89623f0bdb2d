#pragma once
// The search for a capacity. A short run can meet an SLO at a load that the engine cannot sustain, since the queue has
// no time to grow. So the search is made again with runs twice as long, until its answer stays put.

#include <cstdint>
#include <optional>

namespace serve::detail::studies {

/// Either end may be the larger.
struct SearchRange {
  double easy = 0;
  double hard = 0;
  double tolerance = 0;  ///< Relative.
  bool whole = false;
};

/// Bisects, by ratios, for the last value from `easy` towards `hard` at which an SLO is met. It takes for granted that
/// the SLO is met up to some value and missed beyond it. An end is tried only if the search comes close to it, since
/// the lightest load is the slowest to run.
class Bisection {
 public:
  /// With a `guess` it starts there, and strides away ever faster until the answer is enclosed.
  explicit Bisection(const SearchRange& range, std::optional<double> guess = {});

  /// The value to try. None once one that meets and one that misses are within the tolerance, or are neighbours among
  /// whole numbers.
  std::optional<double> next() const;
  void record(double value, bool met);

  /// None if even `easy` missed.
  std::optional<double> capacity() const { return met_; }
  /// False if even `hard` met the SLO, so that the true capacity lies beyond.
  bool found_a_miss() const { return missed_.has_value(); }

 private:
  double rounded(double value) const;
  double stride_from(double value, double end) const;

  SearchRange range_;
  std::optional<double> guess_;
  int probes_ = 0;
  std::optional<double> met_;
  std::optional<double> missed_;
};

class CapacitySearch {
 public:
  /// No run has more than `most_prompts`. With none, the length of a run is not the search's to change. A round
  /// of fewer than `least_prompts` only tells the next where to begin.
  CapacitySearch(const SearchRange& range, std::optional<std::int64_t> most_prompts, std::int64_t least_prompts = 0);

  /// The value to try, or none when the search is over.
  std::optional<double> next() const { return round_.next(); }
  /// How many prompts to try it with. None in the first round, whose runs are as long as the caller makes them.
  std::optional<std::int64_t> prompts() const { return prompts_; }
  void record(double value, std::int64_t prompts, bool met);

  /// False if the answer still moved when the runs could grow no longer.
  bool settled() const { return settled_; }
  /// The last round's.
  const Bisection& answer() const { return round_; }
  int expected_probes() const;

 private:
  bool agrees_with(const Bisection& earlier) const;

  SearchRange range_;
  std::optional<std::int64_t> most_prompts_;
  std::int64_t least_prompts_;
  std::optional<std::int64_t> prompts_;
  Bisection round_;
  std::optional<Bisection> last_round_;
  bool settled_ = false;
};

}  // namespace serve::detail::studies
