#pragma once
// How the series of a plot look, in gnuplot's words. They refer to the script's variables `line` and `dot`.

#include <string>

#include "tools/study/figures/plot.hpp"

namespace serve::detail::studies {

/// Of the axes, and of marks that belong to no one series.
inline constexpr const char* ink = "#222222";

/// A series is known by its place in the plot, which must outlive this.
class PlotStyle {
 public:
  explicit PlotStyle(const Plot& plot) : plot_(plot) {}

  const char* colour(std::size_t series) const;
  std::string line(std::size_t series) const;
  std::string fill(std::size_t series) const;

  /// Beside published marks, ours are a bare line, unless it has too few points to be one. Bars have no markers.
  bool has_markers(std::size_t series) const;
  std::string our_point(std::size_t series) const;
  /// Hollow if the value was `fitted`.
  std::string published_point(const char* colour, std::size_t series, bool fitted) const;

 private:
  const Plot& plot_;
};

}  // namespace serve::detail::studies
