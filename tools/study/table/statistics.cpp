#include "tools/study/table/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <boost/math/distributions/students_t.hpp>

namespace serve::detail::studies {

double student_t95(std::size_t degrees_of_freedom) {
  return quantile(boost::math::students_t(static_cast<double>(degrees_of_freedom)), 0.975);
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
