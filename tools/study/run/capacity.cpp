#include "tools/study/run/capacity.hpp"

#include <algorithm>
#include <cmath>

namespace serve::detail::studies {

Bisection::Bisection(const SearchRange& range, std::optional<double> guess) : range_(range), guess_(guess) {}

/// Few digits, so that a probe's settings can be read and typed, and come out the same on every machine.
double Bisection::rounded(double value) const {
  const double scale = range_.whole ? 1 : std::pow(10, 1 - std::floor(std::log10(value * range_.tolerance)));
  return std::round(value * scale) / scale;
}

/// The first stride is a little under the tolerance, so that rounding leaves its two ends close enough.
double Bisection::stride_from(double value, double end) const {
  const double factor = std::pow(1 + 0.8 * range_.tolerance, std::ldexp(1, probes_ - 1));
  const double least = range_.whole ? 1 : 0;
  if (end > value) return std::min(std::max(rounded(value * factor), value + least), end);
  return std::max(std::min(rounded(value / factor), value - least), end);
}

std::optional<double> Bisection::next() const {
  if (guess_ && !met_ && !missed_) return guess_;
  if (guess_ && !missed_ && met_ && met_ != range_.hard) return stride_from(*met_, range_.hard);
  if (guess_ && !met_ && missed_ && missed_ != range_.easy) return stride_from(*missed_, range_.easy);

  const double low = std::min(met_.value_or(range_.easy), missed_.value_or(range_.hard));
  const double high = std::max(met_.value_or(range_.easy), missed_.value_or(range_.hard));
  if (high > low * (1 + range_.tolerance) && (!range_.whole || high - low > 1)) {
    const double middle = rounded(std::sqrt(low * high));
    return range_.whole ? std::clamp(middle, low + 1, high - 1) : middle;
  }
  if (!met_ && missed_ != range_.easy) return range_.easy;
  if (!missed_ && met_ != range_.hard) return range_.hard;
  return std::nullopt;
}

void Bisection::record(double value, bool met) {
  (met ? met_ : missed_) = value;
  ++probes_;
}

CapacitySearch::CapacitySearch(const SearchRange& range, std::optional<std::int64_t> most_prompts,
                               std::int64_t least_prompts)
    : range_(range), most_prompts_(most_prompts), least_prompts_(least_prompts), round_(range) {}

void CapacitySearch::record(double value, std::int64_t prompts, bool met) {
  round_.record(value, met);
  if (round_.next()) return;
  settled_ = !most_prompts_ || (last_round_ && agrees_with(*last_round_));
  const std::int64_t longer = std::max(2 * prompts, least_prompts_);
  if (settled_ || longer > most_prompts_) return;
  prompts_ = longer;
  if (prompts >= least_prompts_) last_round_ = round_;
  round_ = Bisection(range_, round_.capacity().value_or(range_.easy));
}

/// An overloaded run's excess falls as one over its length, so what the answer last moved by is what it may still err
/// by.
bool CapacitySearch::agrees_with(const Bisection& earlier) const {
  constexpr double least_drift = 0.02;  // Two samples of a tail latency seldom agree more closely.
  const std::optional<double> before = earlier.capacity();
  const std::optional<double> now = round_.capacity();
  if (!before || !now) return !before && !now;
  const auto [low, high] = std::minmax(*before, *now);
  return high <= low * (1 + std::max(range_.tolerance, least_drift));
}

int CapacitySearch::expected_probes() const {
  constexpr int in_later_rounds = 10;
  const double intervals = std::abs(std::log(range_.hard / range_.easy)) / std::log1p(range_.tolerance);
  return std::max(1, static_cast<int>(std::ceil(std::log2(intervals)))) + (most_prompts_ ? in_later_rounds : 0);
}

}  // namespace serve::detail::studies
