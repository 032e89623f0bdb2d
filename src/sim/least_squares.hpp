#pragma once

#include <functional>
#include <optional>
#include <vector>

namespace serve::detail {

struct LeastSquares {
  using Numbers = std::vector<double>;

  /// The errors at a point; always the same number of them.
  std::function<Numbers(const Numbers& point)> errors;
  /// For each coordinate, how far from 0 it is expected to lie. This settles what the errors leave open.
  Numbers spreads;
  /// The size of an ordinary error. If unset, it is estimated from their median.
  std::optional<double> noise;
  /// Of the finite differences. Errors that are not smooth need a wide one.
  double difference = 1e-4;
  /// It stops once no coordinate would move by this much.
  double tolerance = 1e-6;
  /// How many independent measurements each error counts as; by default one.
  Numbers weights;
  /// For each coordinate, the errors' derivatives, if they can be had more cheaply than by moving each in turn.
  std::function<std::vector<Numbers>(const Numbers& point, const Numbers& errors)> slopes;
};

/// Levenberg-Marquardt from the origin, under Huber's loss: an error far beyond the noise pulls no harder for its size.
std::vector<double> minimize(const LeastSquares& problem);

}  // namespace serve::detail
