#pragma once
// Carries out one part of a study: a run, or a capacity search, for each point and seed.

#include <cstdint>
#include <optional>
#include <vector>

#include "tools/study/plan/plan.hpp"
#include "tools/study/run/runner.hpp"

namespace serve::detail::studies {

// The search for a capacity. A short run can meet an SLO at a load that the engine cannot sustain, since the queue has
// no time to grow. So the search is made again with runs twice as long, until its answer stays put.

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

/// What the runs of one part gave.
struct PartRuns {
  const Part* part = nullptr;
  Plan plan;
  std::filesystem::path folder;  ///< Of the runs' files.

  /// Every run, failed ones and the probes of a capacity search too, in the order of the plan.
  Table runs;
  /// For each point, the rows of `runs` that stand for it: one for each seed that succeeded.
  std::vector<std::vector<std::size_t>> samples;
  std::vector<std::string> failures;
  std::vector<std::string> warnings;
  std::set<std::size_t> bounded;  ///< The points whose capacity is only a bound.
};

[[noreturn]] void refuse_unused(const std::string& parameter, const Origin& origin);

class Experiment {
 public:
  /// Throws InputError for whatever can be found wrong before a run. `part` and `runner` must outlive it.
  Experiment(const Part& part, const Settings& overrides, Runner& runner);
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;

  /// Whether any of its runs has the policy of a parameter.
  bool uses(const std::string& parameter) const { return used_parameters_.contains(parameter); }

  /// Its work comes in pieces, in a fixed order: each run, each whole search, and each measurement of quality.
  /// A piece is known by its first run. This submits those that are `wanted`, which the caller then drains.
  void start(const std::function<bool(const RunSettings&)>& wanted);
  /// Tells of each piece, in the same order, whether the folder has all of it. It makes no run.
  void survey(const std::function<void(const RunSettings&, bool is_whole)>& tell);
  /// Takes its runs from the folder and makes none. False if any is not there.
  bool recall();
  PartRuns results() &&;

 private:
  struct Attempt {
    std::optional<double> value;          ///< Of the setting that a search varies.
    std::optional<std::int64_t> prompts;  ///< If the search has lengthened the run.
    RunOutcome outcome;
    bool met = false;
  };
  /// One point under one seed.
  struct Trial {
    std::size_t point = 0;
    std::optional<std::int64_t> seed;
    std::optional<CapacitySearch> search;
    std::vector<Attempt> attempts;
  };

  void check_points(const Settings& overrides);
  Settings settings_of(const Trial& trial, std::optional<double> value) const;
  BenchSettings next_run(const Trial& trial) const;
  std::string label_of(const Trial& trial) const;
  Record identity_of(const Trial& trial) const;
  void advance(Trial& trial);
  void plan_quality();
  void measure_quality(const std::function<bool(const RunSettings&)>& wanted);
  /// A run's own outcome, with the columns of its point's quality, or with the failure to measure it.
  RunOutcome with_quality(RunOutcome outcome, std::size_t point) const;
  bool meets_slo(const Trial& trial, const RunOutcome& outcome) const;
  void conclude_search(const CapacitySearch& search, std::optional<std::size_t> sample, const Trial& trial,
                       PartRuns& results) const;
  void add_rows(Trial& trial, PartRuns& results) const;

  const Part& part_;
  Runner& runner_;
  Plan plan_;
  std::set<std::string> used_parameters_;
  std::vector<Trial> trials_;
  // By point.
  std::map<std::size_t, EvalSettings> quality_plan_;
  std::map<std::size_t, std::string> unmeasured_;  ///< Why a measurement of quality, or its windows, is left out.
  std::map<std::size_t, RunOutcome> quality_;
  bool only_stored_ = false;
  bool lacks_a_run_ = false;
};

}  // namespace serve::detail::studies
