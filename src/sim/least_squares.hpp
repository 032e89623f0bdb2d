#pragma once

#include <functional>
#include <optional>
#include <vector>

namespace serve::detail {

struct LeastSquares {
  /// The errors at a point; always the same number of them.
  std::function<std::vector<double>(const std::vector<double>& point)> errors;
  /// For each coordinate, how far from 0 it is expected to lie. This settles what the errors leave open.
  std::vector<double> spreads;
  /// The size of an ordinary error. If unset, it is estimated from their median.
  std::optional<double> noise;
  /// Of the finite differences. Errors that are not smooth need a wide one.
  double difference = 1e-4;
};

/// Levenberg-Marquardt from the origin, under Huber's loss: an error far beyond the noise pulls no harder for its size.
std::vector<double> minimize(const LeastSquares& problem);

}  // namespace serve::detail
