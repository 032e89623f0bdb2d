#pragma once
// The numbers that one panel of a figure shows.

#include <optional>
#include <string>
#include <vector>

#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

struct Mark {
  double x = 0;  ///< Infinite for a flood; a category's place among the plot's.
  double y = 0;
  std::optional<double> margin;  ///< Of our mean over seeds.
  std::optional<double> error;   ///< Ours against a published mark, relative.
  bool fitted = false;
};

struct Series {
  std::string label;
  std::vector<Mark> ours;
  std::vector<Mark> published;
};

struct Plot {
  std::string name;
  PlotKind kind = PlotKind::lines;
  std::string x_label;
  std::string y_label;
  bool log_x = false;
  bool log_y = false;
  bool wide = false;
  std::vector<std::string> categories;  ///< If x is not a number line.
  std::vector<Series> series;           ///< Empty if there is nothing to draw.
  std::string caveats;
  bool simulated = true;
  std::size_t left_out = 0;  ///< Marks that a logarithmic axis has no place for.

  bool has_bars() const { return kind == PlotKind::bars || kind == PlotKind::stacked; }
  bool has_published() const;
};

/// Throws InputError, at the figure's place in the manifest.
Plot make_plot(const Manifest& manifest, const PartResults& results, const PlotSpec& spec);

}  // namespace serve::detail::studies
