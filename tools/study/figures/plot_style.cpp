#include "tools/study/figures/plot_style.hpp"

#include <array>

#include <fmt/format.h>

namespace serve::detail::studies {
namespace {

/// Okabe and Ito's colours, which the colour-blind tell apart, with dark and light in turn. In grey, dashes and
/// markers tell lines apart.
constexpr std::array palette{"#0072B2", "#E69F00", "#222222", "#56B4E9", "#D55E00", "#009E73", "#CC79A7", "#888888"};
/// Bars differ in lightness too: a few, on which black marks show, or more in viridis, which grows lighter throughout.
constexpr std::array fills{"#4F9BC9", "#F5D995", "#A84A00"};
constexpr std::array ramp{"#440154", "#46327E", "#365C8D", "#277F8E", "#1FA187", "#4AC16D", "#A0DA39", "#FDE725"};
constexpr std::array dashes{"solid", "(10,5)", "(3,4)", "(12,4,3,4)", "(6,6)"};
/// gnuplot's filled circle, square, triangle, diamond, inverted triangle and pentagon. One less is the hollow one.
constexpr std::array markers{7, 5, 9, 13, 11, 15};

int marker_of(std::size_t series) { return markers.at(series % markers.size()); }

std::string point_style(const char* colour, int marker, double size) {
  return fmt::format("lc rgb '{}' pt {} ps {}*dot", colour, marker, size);
}

}  // namespace

const char* PlotStyle::colour(std::size_t series) const {
  const std::size_t count = plot_.series.size();
  if (!plot_.has_bars()) return palette.at(series % palette.size());
  if (count <= fills.size()) return fills.at(series);
  return ramp.at(count > ramp.size() ? series % ramp.size() : series * (ramp.size() - 1) / (count - 1));
}

std::string PlotStyle::line(std::size_t series) const {
  return fmt::format("lc rgb '{}' lw 1.3*line dt {}", colour(series), dashes.at(series % dashes.size()));
}

std::string PlotStyle::fill(std::size_t series) const {
  return fmt::format("fc rgb '{}' fs solid 1 border lc rgb '{}' lw 0.4*line", colour(series),
                     plot_.series.size() > fills.size() ? "white" : ink);
}

bool PlotStyle::has_markers(std::size_t series) const {
  constexpr std::size_t crowd = 30;
  if (plot_.has_bars()) return false;
  const std::size_t marks = plot_.series[series].ours.size();
  const bool is_bare = plot_.has_published() ? marks > 1 : marks > crowd;
  return plot_.kind == PlotKind::points || !is_bare;
}

std::string PlotStyle::our_point(std::size_t series) const {
  constexpr int cross = 2;
  const bool is_cloud = plot_.series[series].ours.size() > 100;
  return point_style(colour(series), plot_.has_published() ? cross : marker_of(series), is_cloud ? 0.65 : 0.9);
}

std::string PlotStyle::published_point(const char* colour, std::size_t series, bool fitted) const {
  const int shape = marker_of(plot_.has_bars() ? 0 : series) - (fitted ? 1 : 0);
  return point_style(plot_.has_bars() ? ink : colour, shape, fitted ? 1.2 : 1) + " lw 0.9*line";
}

}  // namespace serve::detail::studies
