#pragma once
// The report as one page that needs no other file.

#include <map>
#include <string>

#include "tools/study/figures/plot.hpp"
#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

struct DrawnPlot {
  Plot plot;
  std::string svg;
  std::string trouble;  ///< Why there is no picture.
};

/// `plots` is by name. Throws InputError for a mistake in a formula.
std::string report_html(const StudyResults& study, const std::map<std::string, DrawnPlot>& plots);

}  // namespace serve::detail::studies
