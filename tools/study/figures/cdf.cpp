// A sample's cumulative distribution, as a staircase with no more steps than a figure can show.

#include <algorithm>
#include <utility>

#include "tools/study/figures/plot.hpp"

namespace serve::detail::studies {

void add_distribution(Plot& plot, const std::string& label, std::vector<double> sample) {
  std::ranges::sort(sample);
  const auto count = static_cast<double>(sample.size());
  Series series{label};
  double drawn = 0;
  for (auto next = sample.begin(); next != sample.end();) {
    const double value = *next;
    const auto below = static_cast<double>(next - sample.begin());
    next = std::upper_bound(next, sample.end(), value);
    const auto reached = static_cast<double>(next - sample.begin());
    if (plot.log_x && value <= 0) {
      plot.left_out += static_cast<std::size_t>(reached - below);
    } else if (series.ours.empty() || reached - drawn >= std::min({count / 400, drawn / 20, (count - reached) / 20})) {
      if (below > 0 || !plot.log_y) series.ours.push_back({value, below / count});
      series.ours.push_back({value, reached / count});
      drawn = reached;
    }
  }
  series.sample = std::move(sample);
  if (!series.ours.empty()) plot.series.push_back(std::move(series));
}

}  // namespace serve::detail::studies
