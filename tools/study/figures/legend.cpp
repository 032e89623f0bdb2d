#include "tools/study/figures/legend.hpp"

#include <fmt/format.h>

#include "tools/study/figures/gnuplot_text.hpp"

namespace serve::detail::studies {
namespace {

constexpr double sample_gap = 0.04;
constexpr double entry_gap = 0.12;

double sample_width(const LegendEntry& entry) { return entry.line.empty() ? 0.1 : 0.24; }
double entry_width(const LegendEntry& entry) { return sample_width(entry) + sample_gap + text_width(entry.label); }

}  // namespace

void Legend::add(LegendEntry entry) {
  if (entry_width(entry) > right_ - left_) {
    while (entry_width(entry) + text_width("…") > right_ - left_ || continues_character(entry.label.back())) {
      entry.label.pop_back();
    }
    entry.label.back() = '.';
    entry.label += "..";
  }
  keep_together({entry});
  const double width = entry_width(entry);
  placed_.push_back({std::move(entry), row_, left_ + used_});
  used_ += width + entry_gap;
}

void Legend::keep_together(const std::vector<LegendEntry>& entries) {
  double width = -entry_gap;
  for (const LegendEntry& entry : entries) {
    width += entry_width(entry) + entry_gap;
  }
  if (used_ == 0 || left_ + used_ + width <= right_) return;
  ++row_;
  used_ = 0;
}

std::string Legend::commands(double width, double height) const {
  std::string text;
  for (const Placed& placed : placed_) {
    const LegendEntry& entry = placed.entry;
    const double y = height - 0.02 - (placed.row + 0.5) * row_height;
    const auto at = [&](double right, double up = 0) {
      return fmt::format("screen {:.4f},{:.4f}", (placed.x + right) / width, (y + up) / height);
    };
    const double sample = sample_width(entry);
    if (!entry.line.empty()) text += fmt::format("set arrow from {} to {} nohead {}\n", at(0), at(sample), entry.line);
    if (!entry.point.empty()) text += fmt::format("set label '' at {} front point {}\n", at(sample / 2), entry.point);
    if (!entry.fill.empty()) {
      text += fmt::format("set object rectangle from {} to {} noclip {}\n", at(0, -0.04), at(sample, 0.04), entry.fill);
    }
    text += fmt::format("set label {} at {} left\n", gnuplot_text(entry.label), at(sample + sample_gap));
  }
  return text;
}

}  // namespace serve::detail::studies
