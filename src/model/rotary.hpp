#pragma once

#include <vector>

#include <serve/model/shape.hpp>

namespace serve::detail {

/// Rotary angles for any position. They are worked out in fp32, step for step as transformers does: far into a
/// sequence that rounding is large, and a model was trained with it.
class Rotary {
 public:
  explicit Rotary(const AttentionShape& shape);

  /// Writes rotary_size / 2 cosines, and then as many sines.
  void angles(Tokens position, float* cosines_and_sines) const;
  const std::vector<float>& frequencies() const { return frequencies_; }

 private:
  std::vector<float> frequencies_;
};

}  // namespace serve::detail
