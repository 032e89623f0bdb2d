#include "tools/study/table/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace serve::detail::studies {
namespace {

constexpr double right_angle = std::numbers::pi / 2;

/// The mass between -t and t, where t = sqrt(degrees) tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4.
double central_mass(double angle, std::size_t degrees) {
  const bool odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double term = odd ? cosine : 1;
  double sum = 0;
  for (std::size_t power = odd ? 1 : 0; power + 2 <= degrees; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  return odd ? (angle + std::sin(angle) * sum) / right_angle : std::sin(angle) * sum;
}

}  // namespace

double student_t95(std::size_t degrees_of_freedom) {
  constexpr int halvings = 44;
  double low = 0;
  double high = right_angle;
  for (int i = 0; i < halvings; ++i) {
    const double middle = std::midpoint(low, high);
    (central_mass(middle, degrees_of_freedom) < 0.95 ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(degrees_of_freedom)) * std::tan(low);
}

Estimate estimate(std::span<const double> samples) {
  if (std::ranges::count(samples, samples.front()) == std::ssize(samples)) return {samples.front()};
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  if (!std::isfinite(mean)) return {mean};
  double squares = 0;
  for (const double sample : samples) {
    squares += (sample - mean) * (sample - mean);
  }
  return {mean, student_t95(samples.size() - 1) * std::sqrt(squares / (count - 1) / count)};
}

}  // namespace serve::detail::studies
