#pragma once
// What a study's TOML file says. `servelab keys manifest` describes the format.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/study/plan/formula.hpp"
#include "tools/study/plan/setting.hpp"

namespace serve::detail::studies {

inline constexpr std::int64_t max_manifest_size = 1 << 20;
inline constexpr std::int64_t max_seeds = 1000;
inline constexpr std::size_t max_parts = 100;  ///< Each has a copy of what it inherits.

struct NamedFormula {
  std::string name;
  Formula formula;
};

/// One of the values that an axis of the sweep takes.
struct Choice {
  Value value;        ///< What the axis' column holds.
  std::string label;  ///< As it was written.
  Settings settings;
};

struct Axis {
  std::string name;  ///< A setting's key, or the manifest's own word for a list of cases.
  bool of_cases = false;
  std::vector<Choice> choices;

  std::string column() const { return column_name(name); }
};

/// Looks between `from` and `to` for the last value of a setting at which a run meets an SLO.
struct CapacitySpec {
  Formula meets;
  std::string vary = "request-rate";
  double from = 0.1;
  double to = 1000;
  double tolerance = 0.01;   ///< Relative.
  double max_prompts = 1e6;  ///< The longest run with which it may seek a steady state.
};

/// A table of someone else's measurements. Each row names a point of the sweep, and gives values to compare with.
struct PublishedSpec {
  Origin start;  ///< Of `text`.
  std::string text;
  Formula where;
  Formula fitted;                      ///< The simulator was fitted to this row, so agreeing with it is no prediction.
  std::vector<NamedFormula> settings;  ///< By axis or by setting.
  std::vector<NamedFormula> measures;  ///< By our column.
  bool columns_are_settings = false;   ///< In place of `settings`: each that is named as a flag.
};

enum class PlotKind { lines, points, bars, stacked, cdf };

/// In the units of the axis' formula.
struct AxisRange {
  double low = 0;
  double high = 0;
};

struct PlotSpec {
  std::string name;              ///< The stem of its files.
  std::optional<PlotKind> kind;  ///< By default lines, or bars if x is text.
  std::optional<Formula> x;      ///< By default the last axis of the sweep.
  std::vector<NamedFormula> y;   ///< One without a name, or several that are each a series. A CDF has none.
  std::optional<std::vector<Formula>> series;  ///< By default the other axes.
  Formula where;
  std::string rows;  ///< Draws this table of each run's details, and not the run as a whole.
  std::string x_label;
  std::string y_label;
  std::optional<AxisRange> x_range;
  std::optional<AxisRange> y_range;
  bool log_x = false;
  bool log_y = false;
  bool wide = false;
  bool diagonal = false;
  Origin origin;
};

struct FigureSpec {
  Prose caption;
  std::vector<PlotSpec> panels;
};

/// A figure that a paper claims, and how to compute ours. claims.hpp has the rule for the verdict.
struct ClaimSpec {
  std::string text;
  Formula ours;
  Formula neutral;  ///< What `ours` would be if the paper's idea did nothing.
  double low = 0;   ///< The published value, or the ends of a range.
  double high = 0;
  double tolerance = 0.25;  ///< As a share of the published effect.
  /// A smaller distance from `neutral` counts as none. By default 5% of that, or half the published effect if less.
  std::optional<double> least_effect;
  std::string cases;  ///< The column of an axis whose values are judged apart, or empty.
  std::string over;   ///< The table within a run whose rows are the samples. If empty, the seeds are.
};

/// One sweep, and its section of the report.
struct Part {
  std::string name;
  std::string title;
  Prose finding;
  Prose text;
  bool optional = false;            ///< Runs only when it is asked for.
  std::vector<std::int64_t> seeds;  ///< If empty, the one in the settings.
  Settings settings;
  std::vector<Axis> axes;
  std::vector<NamedFormula> columns;
  std::optional<CapacitySpec> capacity;
  std::vector<PublishedSpec> published;
  std::vector<ClaimSpec> claims;
  std::vector<FigureSpec> figures;
  std::optional<std::vector<Formula>> table;
  Origin origin;
};

struct Manifest {
  std::string name;
  std::string source;  ///< The file's whole text.
  std::string title;
  Prose text;
  std::vector<std::string> differences;       ///< From the set-up of the paper that it reproduces.
  std::map<std::string, std::string> labels;  ///< By column.
  std::vector<Part> parts;                    ///< A manifest that has none is its own.
};

/// Reads a shipped study, a file, or the study.toml in a folder. Throws InputError with the file, line and cause.
Manifest load_manifest(const std::string& name_or_path);

/// The names of the studies that are built into the program.
std::vector<std::string> shipped_study_names();

}  // namespace serve::detail::studies
