#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/words.hpp"
#include "tools/study/figures/plot.hpp"
#include "tools/study/plan/formula.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {

std::string gnuplot_text(const std::string& text) {
  // An apostrophe goes by its code: gnuplot 5.4 misreads a doubled one at the start of a string.
  return "'" + replace_all(printable(text), "'", R"('."\047".')") + "'";
}

std::string stacked_text(std::vector<std::string> lines) {
  std::ranges::transform(lines, lines.begin(), gnuplot_text);
  return lines.empty() ? "''" : fmt::format("{}", fmt::join(lines, R"(."\n".)"));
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

std::vector<std::string> wrapped(const std::string& text, double width) {
  std::vector<std::string> lines;
  for (const std::string& word : split(text, ' ')) {
    if (lines.empty() || text_width(lines.back() + " " + word) > width) {
      lines.push_back(word);
    } else {
      lines.back() += " " + word;
    }
  }
  return lines;
}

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

namespace {

/// Of an axis' length: the room between the data and its ends, and before the place of infinity.
constexpr double padding = 0.04;
constexpr double infinity_gap = 0.14;

/// The least of 1, 2 or 5 times a power of ten that is at least `least`.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

/// With the decimals that `step` has.
Scale::Tick tick_at(double position, double step) {
  if (step < 1e-6 || step >= 1e9) return {position, fmt::format("{:.3g}", position)};
  return {position, readable(position, std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9))))};
}

Scale linear_scale(double least, double greatest, int most_ticks) {
  least = std::min(least, 0.0);
  greatest = std::max(greatest, least == 0 && greatest <= 0 ? 1.0 : 0.0);
  const double room = padding * (greatest - least);
  const double step = round_step((greatest - least) / most_ticks);
  Scale scale{least < 0 ? least - room : 0, greatest + room};
  for (auto i = static_cast<int>(std::ceil(scale.low / step)); i * step <= scale.high; ++i) {
    scale.ticks.push_back(tick_at(i * step, step));
  }
  return scale;
}

/// `factors` times every `stride`th power of `base`.
std::vector<Scale::Tick> log_ticks(const Scale& scale, double base, const std::vector<double>& factors, int stride) {
  std::vector<Scale::Tick> ticks;
  const int first = stride * static_cast<int>(std::floor(std::log(scale.low) / std::log(base) / stride));
  for (int exponent = first; std::pow(base, exponent) <= scale.high; exponent += stride) {
    for (const double factor : factors) {
      const double position = factor * std::pow(base, exponent);
      if (position >= scale.low && position <= scale.high) ticks.push_back(tick_at(position, position));
    }
  }
  return ticks;
}

Scale log_scale(const std::vector<double>& values, int most_ticks) {
  const auto [least, greatest] = std::ranges::minmax(values);
  const auto is_power_of_two = [](double value) {
    return value >= 1 && std::exp2(std::round(std::log2(value))) == value;
  };
  const bool doubles = greatest >= 4 * least && is_power_of_two(least) && is_power_of_two(greatest);
  // A narrow range is widened until it holds two round ticks.
  const double room = std::max(std::pow(greatest / least, padding), std::sqrt(5.1 * least / greatest));
  Scale scale{least / room, greatest * room, true};
  if (!doubles) scale.ticks = log_ticks(scale, 10, {1, 2, 5}, 1);
  if (!doubles && std::ssize(scale.ticks) > most_ticks + 1) scale.ticks = log_ticks(scale, 10, {1, 3}, 1);
  for (int stride = 1; scale.ticks.empty() || std::ssize(scale.ticks) > most_ticks + 1; ++stride) {
    scale.ticks = log_ticks(scale, doubles ? 2 : 10, {1}, stride);
  }
  return scale;
}

}  // namespace

double Scale::position(double value) const { return std::isinf(value) ? infinity : value; }

double Scale::share(double position) const {
  return log ? std::log(position / low) / std::log(high / low) : (position - low) / (high - low);
}

Scale number_scale(std::vector<double> values, bool log, int most_ticks) {
  const bool has_infinity = std::erase(values, HUGE_VAL) > 0;
  if (values.empty()) values.push_back(1);
  for (double& value : values) {
    value = std::clamp(value, log ? 1e-100 : -1e100, 1e100);
  }
  const auto [least, greatest] = std::ranges::minmax(values);
  Scale scale = log ? log_scale(values, most_ticks) : linear_scale(least, greatest, most_ticks);
  if (has_infinity) {
    const auto beyond = [&](double share) {
      return log ? scale.high * std::pow(scale.high / scale.low, share) : scale.high + share * (scale.high - scale.low);
    };
    scale.infinity = beyond(infinity_gap);
    scale.high = beyond(infinity_gap + padding);
    scale.ticks.push_back({scale.infinity, "∞"});
  }
  return scale;
}

Scale category_scale(const std::vector<std::string>& categories) {
  Scale scale{-0.55, static_cast<double>(categories.size()) - 0.45};
  for (const std::string& category : categories) {
    scale.ticks.push_back({static_cast<double>(scale.ticks.size()), category});
  }
  return scale;
}

Scale error_scale(const std::vector<double>& percents) {
  double largest = 1;
  for (const double percent : percents) {
    largest = std::max(largest, std::abs(percent));
  }
  const double step = round_step(largest / 1.25);
  return {-1.5 * step, 1.5 * step, false, {tick_at(-step, step), {0, "0"}, {step, "+" + tick_at(step, step).label}}};
}

}  // namespace serve::detail::studies
