#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace serve::detail::studies {

/// A mean over seeds.
struct Estimate {
  double mean = 0;
  /// Half the width of its 95% confidence interval, by Student's t. One sample has none.
  std::optional<double> margin;
};

/// `samples` must not be empty. Equal ones are copies of one sample, as when the seed draws nothing that matters: they
/// give exactly their value, infinite ones too, and no interval.
Estimate estimate(std::span<const double> samples);

/// The t for which Student's distribution has 95% of its mass between -t and t.
double student_t95(std::size_t degrees_of_freedom);

}  // namespace serve::detail::studies
