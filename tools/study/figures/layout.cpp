#include <algorithm>
#include <cmath>
#include <utility>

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
  const auto add = [&](const std::string& piece, const char* joint) {
    if (lines.empty() || text_width(lines.back() + joint + piece) > width) return lines.push_back(piece);
    lines.back() += joint + piece;
  };
  for (std::string word : split(text, ' ')) {
    const char* joint = " ";
    for (std::size_t end = 0; text_width(word) > width && (end = word.find_first_of("-+", 1)) < word.size() - 1;) {
      add(word.substr(0, end + 1), std::exchange(joint, ""));
      word.erase(0, end + 1);
    }
    add(word, joint);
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
  const double room = right_ - left_ - sample_width(entry) - sample_gap;
  std::vector<std::string> lines = wrapped(entry.label, room);
  for (std::string& line : lines) {
    if (text_width(line) <= room) continue;
    while (text_width(line + "..") > room || continues_character(line.back())) {
      line.pop_back();
    }
    line.back() = '.';
    line += "..";
  }
  keep_together({entry});
  const double width = entry_width(entry);
  const double indent = sample_width(entry) - sample_width({});
  for (const std::string& line : lines) {
    const bool is_first = &line == lines.data();
    entry.label = line;
    placed_.push_back({is_first ? entry : LegendEntry{line}, row_, left_ + used_ + (is_first ? 0 : indent)});
    row_ += lines.size() > 1 ? 1 : 0;
  }
  if (lines.size() == 1) used_ += width + entry_gap;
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
  if (step < 1e-6 || step >= 1e9) return {position, fmt::format("{:.8g}", position)};
  return {position, readable(position, std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9))))};
}

Scale with_linear_ticks(Scale scale, double span, int most_ticks) {
  const double step = round_step(span / most_ticks);
  constexpr double slack = 1e-9;  // A range may end on a tick.
  for (auto i = std::llround(std::ceil(scale.low / step - slack)); (i - slack) * step <= scale.high; ++i) {
    scale.ticks.push_back(tick_at(static_cast<double>(i) * step, step));
  }
  return scale;
}

Scale linear_scale(double least, double greatest, const AxisStyle& style, int most_ticks) {
  if (!style.from_zero && least > style.most_empty * greatest && least < greatest) {
    // No closer than this, or noise would look like an effect.
    const double span = std::max(1.3 * (greatest - least), greatest / 10);
    const double middle = std::min((least + greatest) / 2, style.ceiling + (padding - 0.5) * span);
    return with_linear_ticks({middle - span / 2, middle + span / 2}, span, most_ticks);
  }
  least = std::min(least, 0.0);
  greatest = std::max(greatest, least == 0 && greatest <= 0 ? 1.0 : 0.0);
  const double room = padding * (greatest - least);
  return with_linear_ticks({least < 0 ? least - room : 0, greatest + room}, greatest - least, most_ticks);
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

Scale with_log_ticks(Scale scale, bool doubles, int most_ticks) {
  if (scale.high < 5 * scale.low && !doubles) return with_linear_ticks(scale, scale.high - scale.low, most_ticks);
  if (!doubles) scale.ticks = log_ticks(scale, 10, {1, 2, 5}, 1);
  if (!doubles && scale.ticks.size() < 3) scale.ticks = log_ticks(scale, 10, {1, 2, 3, 5}, 1);
  if (!doubles && std::ssize(scale.ticks) > most_ticks + 1) scale.ticks = log_ticks(scale, 10, {1, 3}, 1);
  for (int stride = 1; scale.ticks.empty() || std::ssize(scale.ticks) > most_ticks + 1; ++stride) {
    scale.ticks = log_ticks(scale, doubles ? 2 : 10, {1}, stride);
  }
  return scale;
}

Scale log_scale(double least, double greatest, int most_ticks) {
  const auto is_power_of_two = [](double value) {
    return value >= 1 && std::exp2(std::round(std::log2(value))) == value;
  };
  const bool doubles = greatest >= 4 * least && is_power_of_two(least) && is_power_of_two(greatest);
  // A narrow range is widened until it holds two round ticks.
  const double room = std::max(std::pow(greatest / least, padding), std::sqrt(5.1 * least / greatest));
  return with_log_ticks({least / room, greatest * room, true}, doubles, most_ticks);
}

bool is_whole(double value) { return value == std::round(value); }

Scale finite_scale(const std::vector<double>& values, const AxisStyle& style, int most_ticks) {
  if (style.range) {
    const Scale given{style.range->low / style.unit, style.range->high / style.unit, style.log};
    return style.log ? with_log_ticks(given, false, most_ticks)
                     : with_linear_ticks(given, given.high - given.low, most_ticks);
  }
  const auto [least, greatest] = std::ranges::minmax(values);
  if (style.log) return log_scale(least, greatest, most_ticks);
  const Scale scale = linear_scale(least, greatest, style, most_ticks);
  // Counts, such as of replicas, have no halves.
  const bool counts = greatest >= 2 && least < greatest && std::ranges::all_of(values, is_whole);
  const bool has_fractions = !std::ranges::all_of(scale.ticks, is_whole, &Scale::Tick::position);
  return counts && has_fractions ? with_linear_ticks({scale.low, scale.high}, 1, 1) : scale;
}

}  // namespace

Unit unit_for(const std::string& label, double largest) {
  struct Step {
    const char* from;
    double least;  ///< The largest value has to reach it.
    const char* to;
    double size;
  };
  static constexpr Step steps[] = {{"ms", 3.6e7, "h", 3.6e6},        {"ms", 5000, "s", 1000},
                                   {"s", 36000, "h", 3600},          {"bytes", 0x1p42, "TiB", 0x1p40},
                                   {"bytes", 0x1p31, "GiB", 0x1p30}, {"bytes", 0x1p21, "MiB", 0x1p20},
                                   {"bytes", 0x1p13, "KiB", 0x1p10}};
  const std::size_t open = label.ends_with(')') ? label.rfind('(') : std::string::npos;
  const std::string name = open == std::string::npos ? label + " " : label.substr(0, open);
  const std::string own = open == std::string::npos ? "" : label.substr(open + 1, label.size() - open - 2);
  const auto in = [&](const std::string& unit, double size) { return Unit{fmt::format("{}({})", name, unit), size}; };
  for (const Step& step : steps) {
    if (own == step.from && largest >= step.least) return in(step.to, step.size);
  }
  if (own == "s" && largest > 0 && largest < 0.1) return in("ms", 1e-3);
  if (largest < 2e6) return {label};
  const bool billions = largest >= 2e9;
  return in(fmt::format("{}{}{}", billions ? "billions" : "millions", own.empty() ? "" : " of ", own),
            billions ? 1e9 : 1e6);
}

double Scale::position(double value) const { return std::isinf(value) ? infinity : value; }

double Scale::share(double position) const {
  return log ? std::log(position / low) / std::log(high / low) : (position - low) / (high - low);
}

Scale number_scale(std::vector<double> values, const AxisStyle& style, int most_ticks) {
  const bool log = style.log;
  const bool has_infinity = std::erase(values, HUGE_VAL) > 0 && !style.range;
  if (values.empty()) values.push_back(1);
  for (double& value : values) {
    value = std::clamp(value / style.unit, log ? 1e-100 : -1e100, 1e100);
  }
  Scale scale = finite_scale(values, style, most_ticks);
  scale.low *= style.unit;
  scale.high *= style.unit;
  for (Scale::Tick& tick : scale.ticks) {
    tick.position = std::clamp(tick.position * style.unit, scale.low, scale.high);
  }
  scale.infinity = scale.high + 1000 * (scale.high - scale.low);  // Out of a range that was given.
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
