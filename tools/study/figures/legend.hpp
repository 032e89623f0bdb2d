#pragma once
// The legend, which is set above the plot where it can hide nothing. Lengths are in inches.

#include <string>
#include <vector>

namespace serve::detail::studies {

struct LegendEntry {
  std::string label;
  // Each is gnuplot's words for a style, or empty.
  std::string line;
  std::string point;
  std::string fill;
};

class Legend {
 public:
  static constexpr double row_height = 0.145;

  /// Flows between `left` and `right`.
  Legend(double left, double right) : left_(left), right_(right) {}

  void add(LegendEntry entry);
  /// Begins a row, unless all of `entries` fit in this one.
  void keep_together(const std::vector<LegendEntry>& entries);

  double height() const { return placed_.empty() ? 0 : (placed_.back().row + 1) * row_height; }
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

}  // namespace serve::detail::studies
