#pragma once
// What the runs of one part gave, as tables that formulas can be asked about.

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "tools/study/run/study.hpp"

namespace serve::detail::studies {

/// A mean over seeds.
struct Estimate {
  double mean = 0;
  /// Half the width of its 95% confidence interval, by Student's t. One sample has none.
  std::optional<double> margin;
};

/// `samples` must not be empty. Equal ones are copies of one sample, as when the seed draws nothing that matters: they
/// give exactly their value, infinite ones too, and no interval.
Estimate estimate(std::span<const double> samples);

/// The t for which Student's distribution has 95% of its mass between -t and t.
double student_t95(std::size_t degrees_of_freedom);

struct Comparison {
  PublishedValue published;
  double ours = 0;  ///< The mean over seeds.

  /// Relative. None if only the published value is 0.
  std::optional<double> error() const;
};

/// Its scopes point into it, so it stays where it is.
struct PartResults : PartRuns {
  /// Adds the manifest's own columns to `runs`, and the runs' notes to `warnings`.
  explicit PartResults(PartRuns made);
  PartResults(const PartResults&) = delete;
  PartResults& operator=(const PartResults&) = delete;

  /// A row for each point, with means over seeds and `published.`, `error.` and `fitted.` columns.
  Table points;
  std::vector<Comparison> comparisons;

  bool has_samples() const;
  /// Whether any of its runs failed or truncated requests, and so did less work than its rivals.
  bool left_work_undone(std::size_t point) const;
  /// Whether the seeds of any point gave different runs. On a replayed trace they may draw nothing that matters.
  bool seeds_differ() const;
  /// Whether a rate of arrivals counts conversations or agent jobs, and not requests.
  bool counts_jobs() const;
  /// A run, with its point's row behind it. It is valid while this object is, and stays where it is.
  Scope scope_of_run(std::size_t point, std::size_t row) const;
  Scope scope_of_part() const { return {.table = &points, .points = &points, .incomplete = !failures.empty()}; }
  const Scope& scope_of_point(std::size_t point) const { return point_scopes_[point]; }
  /// What anybody who quotes these points has to say with them, such as "simulated on a10g-vllm".
  std::string caveats(const std::vector<std::size_t>& of_points) const;
  std::string caveats() const;
  /// The different notes of these points' runs.
  std::vector<std::string> notes(const std::vector<std::size_t>& of_points) const;

 private:
  void average(const std::string& column);
  void compare();
  void warn_of_notes();
  /// The different parts of a column of text, in these points' runs.
  std::vector<std::string> parts_of(const std::string& column, char separator,
                                    const std::vector<std::size_t>& of_points) const;
  std::vector<std::size_t> all_points() const;
  bool any_counts(std::size_t point, const std::string& column) const;

  std::vector<Scope> point_scopes_;
};

struct StudyResults {
  /// Throws InputError for a mistake in a formula.
  explicit StudyResults(StudyRuns runs);

  const Manifest* manifest;
  Settings overrides;
  std::vector<std::unique_ptr<PartResults>> parts;
  Runner::Counts counts;
  std::unique_ptr<OutFolder> folder;
};

/// An effect is the distance from the neutral value, sample by sample, towards the side that the paper claims.
enum class Verdict {
  reproduced,      ///< As `same_direction`, and the mean is as published, within the tolerance.
  same_direction,  ///< Our effect's whole 95% interval is above 0, and its mean is the least effect or more.
  inconclusive,    ///< The interval is too wide to tell.
  not_reproduced,  ///< The whole interval is below the least effect.
  undecided,  ///< A run or a request failed, an output was truncated, a capacity is a bound, or a value is missing.
};

const char* name_of(Verdict verdict);

struct Judgement {
  const ClaimSpec* claim = nullptr;
  std::string subject;  ///< The value of the claim's axis of cases, if it has one.
  std::optional<Estimate> ours;
  std::optional<double> neutral;
  Verdict verdict = Verdict::undecided;
};

/// One for each claim and case, in the manifest's order. Throws InputError for a mistake in a formula.
std::vector<Judgement> judge_claims(const PartResults& results);

}  // namespace serve::detail::studies
