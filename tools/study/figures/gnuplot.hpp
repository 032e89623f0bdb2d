#pragma once
// A plot as the two files that draw it. They need nothing else, so a user can edit them for a paper.

#include <string>

#include "tools/study/figures/plot.hpp"

namespace serve::detail::studies {

struct PlotFiles {
  std::string data;    ///< NAME.csv
  std::string script;  ///< NAME.gp, which writes NAME.svg and NAME.pdf when it is run in its folder.
};

/// `plot` must have a series.
PlotFiles gnuplot_files(const Plot& plot);

}  // namespace serve::detail::studies
