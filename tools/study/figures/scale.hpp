#pragma once
// The range and the ticks of an axis. They are not left to gnuplot, because margins depend on them, the error strip
// shares them, and a flood needs a place.

#include <string>
#include <vector>

namespace serve::detail::studies {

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

/// Covers `values`, which must be positive for a logarithmic scale, with at most about `most_ticks` round ticks.
/// A linear one includes 0.
Scale number_scale(std::vector<double> values, bool log, int most_ticks);

Scale category_scale(const std::vector<std::string>& categories);

/// For percentages: the same either side of 0.
Scale error_scale(const std::vector<double>& percents);

}  // namespace serve::detail::studies
