#pragma once
// What the runs of one part gave, as tables that formulas can be asked about.

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/study/plan/plan.hpp"
#include "tools/study/table/statistics.hpp"

namespace serve::detail::studies {

struct Comparison {
  PublishedValue published;
  double ours = 0;  ///< The mean over seeds.

  /// Relative. None if only the published value is 0.
  std::optional<double> error() const;
};

/// The scope of a run, which reads the tables of details in its `file` when a formula asks for them.
Scope run_scope(const Table& runs, std::size_t row, const std::filesystem::path& file);

struct PartResults {
  const Part* part = nullptr;
  Plan plan;
  std::filesystem::path folder;  ///< Of the runs' files.

  /// Every run, failed ones and the probes of a capacity search too, in the order of the plan.
  Table runs;
  /// For each point, the rows of `runs` that stand for it: one for each seed that succeeded.
  std::vector<std::vector<std::size_t>> samples;
  /// A row for each point, with means over seeds and `published.`, `error.` and `fitted.` columns.
  Table points;
  std::vector<Comparison> comparisons;
  std::vector<std::string> failures;
  std::vector<std::string> warnings;
  std::set<std::size_t> bounded;  ///< The points whose capacity is only a bound.

  /// Fills `points` and `comparisons`, adds the manifest's own columns to `runs`, and the runs' notes to `warnings`.
  void summarise();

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

}  // namespace serve::detail::studies
