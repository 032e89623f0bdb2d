#pragma once
// The numbers that one panel of a figure shows.

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

/// A string expression in single quotes, within which gnuplot runs no command and expands nothing.
std::string gnuplot_text(const std::string& text);
/// The same for several lines.
std::string stacked_text(std::vector<std::string> lines);

/// About, in the figure's font.
double text_width(std::string_view text);
/// Broken at spaces, or after a hyphen or a plus, into lines no wider than `width`, unless a word is.
std::vector<std::string> wrapped(const std::string& text, double width);

/// Whether a byte of UTF-8 is not the first of its character.
inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

struct LegendEntry {
  std::string label;
  // Each is gnuplot's words for a style, or empty.
  std::string line;
  std::string point;
  std::string fill;
};

class Legend {
 public:
  static constexpr double row_height = 0.145;  ///< A label that is too long for a row takes several.

  /// Flows between `left` and `right`.
  Legend(double left, double right) : left_(left), right_(right) {}

  void add(LegendEntry entry);
  /// Begins a row, unless all of `entries` fit in this one.
  void keep_together(const std::vector<LegendEntry>& entries);

  double height() const { return (row_ + (used_ > 0 ? 1 : 0)) * row_height; }
  /// For a figure of that size.
  std::string commands(double width, double height) const;

 private:
  struct Placed {
    LegendEntry entry;
    int row = 0;
    double x = 0;
  };

  double left_;
  double right_;
  std::vector<Placed> placed_;
  int row_ = 0;
  double used_ = 0;  ///< Of the last row.
};

// The range and the ticks of an axis. They are not left to gnuplot, because margins depend on them, the error strip
// shares them, and an infinite rate needs a place.

struct Scale {
  struct Tick {
    double position = 0;
    std::string label;
  };

  double low = 0;
  double high = 1;
  bool log = false;
  std::vector<Tick> ticks;
  double infinity = 0;  ///< Where an infinite value is drawn, if there is one.

  double position(double value) const;
  /// How far along the axis a position is, from 0 to 1.
  double share(double position) const;
};

struct AxisStyle {
  bool log = false;
  bool from_zero = false;     ///< As bars need.
  double most_empty = 0.5;    ///< Another linear axis leaves 0 out if more than this share of it would be empty.
  double ceiling = HUGE_VAL;  ///< No value can be above it, so a linear axis goes only a little further.
  std::optional<AxisRange> range;
  double unit = 1;  ///< Ticks are round, and are labelled, in this many of the values' own unit.
};

/// Covers the style's range or else `values`, which must be positive for a logarithmic scale, with at most about
/// `most_ticks` round ticks.
Scale number_scale(std::vector<double> values, const AxisStyle& style, int most_ticks);

struct Unit {
  std::string label;
  double size = 1;
};

/// An axis' label with the unit that suits values up to `largest`, as seconds do 150,000 ms.
Unit unit_for(const std::string& label, double largest);

Scale category_scale(const std::vector<std::string>& categories);

/// For percentages: the same either side of 0.
Scale error_scale(const std::vector<double>& percents);

struct Mark {
  double x = 0;  ///< Infinite for requests sent all at once; a category's place among the plot's.
  double y = 0;
  std::optional<double> margin;  ///< Of our mean over seeds, or over the samples of a measurement of quality.
  std::optional<double> error;   ///< Ours against a published mark, relative.
  bool fitted = false;
};

struct Series {
  std::string label;
  std::vector<Mark> ours;
  std::vector<Mark> published;
  std::vector<double> sample;  ///< Of a CDF: all its values, rising.
};

struct Plot {
  std::string name;
  PlotKind kind = PlotKind::lines;
  std::string x_label;
  std::string y_label;
  std::optional<AxisRange> x_range;
  std::optional<AxisRange> y_range;
  double y_ceiling = HUGE_VAL;  ///< 1 for a share, whose interval ends there.
  bool log_x = false;
  bool log_y = false;
  bool wide = false;
  bool diagonal = false;                ///< The line y = x is drawn.
  std::vector<std::string> categories;  ///< If x is not a number line.
  std::vector<Series> series;           ///< Empty if there is nothing to draw.
  std::string caveats;
  bool simulated = true;
  std::size_t left_out = 0;  ///< Marks that a logarithmic axis has no place for.

  bool has_bars() const { return kind == PlotKind::bars || kind == PlotKind::stacked; }
  bool has_lines() const { return kind == PlotKind::lines || kind == PlotKind::cdf; }
  bool has_published() const;
};

/// Throws InputError, at the figure's place in the manifest.
Plot make_plot(const Manifest& manifest, const PartResults& results, const PlotSpec& spec);

struct PlotFiles {
  std::string data;    ///< NAME.csv
  std::string script;  ///< NAME.gp, which writes NAME.svg and NAME.pdf when it is run in its folder.
};

/// `plot` must have a series.
PlotFiles gnuplot_files(const Plot& plot);

/// Adds a CDF's series. Of many values it has a step for every 400th, and in the tails for every 5% of what is left.
void add_distribution(Plot& plot, const std::string& label, std::vector<double> sample);

}  // namespace serve::detail::studies
