#include "src/report/legend.hpp"

#include <fmt/format.h>

#include "src/core/words.hpp"
#include "src/report/wording.hpp"

namespace serve::detail::studies {
namespace {

constexpr double sample_gap = 0.04;
constexpr double entry_gap = 0.12;

double sample_width(const LegendEntry& entry) { return entry.line.empty() ? 0.1 : 0.24; }
double entry_width(const LegendEntry& entry) { return sample_width(entry) + sample_gap + text_width(entry.label); }
bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

}  // namespace

std::string gnuplot_text(const std::string& text) {
  // An apostrophe goes by its code: gnuplot 5.4 misreads a doubled one at the start of a string.
  return "'" + replace_all(printable(text), "'", R"('."\047".')") + "'";
}

double text_width(std::string_view text) {
  constexpr double em = 8.0 / 72;
  double ems = 0;
  for (const char letter : text) {
    if (continues_character(letter)) continue;
    const auto is_among = [&](std::string_view letters) { return letters.find(letter) != std::string_view::npos; };
    const bool is_capital = letter >= 'A' && letter <= 'Z';
    ems += is_among(" ijlftr.,:;'()-/I")                ? 0.3
           : is_among("mwMW%@") || (letter & 0x80) != 0 ? 0.85
           : is_capital                                 ? 0.7
                                                        : 0.56;
  }
  return ems * em;
}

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
