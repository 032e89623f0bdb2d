#include "tools/study/figures/scale.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "tools/study/plan/prose.hpp"

namespace serve::detail::studies {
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
