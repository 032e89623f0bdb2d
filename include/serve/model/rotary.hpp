#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include <serve/model/layers.hpp>

namespace serve::detail {

/// Rotary angles for any position. They are worked out in fp32, step for step as transformers does: far into a
/// sequence that rounding is large, and a model was trained with it.
class Rotary {
 public:
  explicit Rotary(const AttentionShape& shape) {
    for (int pair = 0; pair < shape.rotary_size / 2; ++pair) {
      const float exponent = static_cast<float>(2 * pair) / static_cast<float>(shape.rotary_size);
      const float frequency = 1 / static_cast<float>(std::pow(shape.rope_theta, double{exponent}));
      frequencies_.push_back(shape.rope_scaling ? stretched(frequency, *shape.rope_scaling) : frequency);
    }
  }

  /// Writes rotary_size / 2 cosines, and then as many sines.
  void angles(Tokens position, float* cosines_and_sines) const {
    const std::size_t pairs = frequencies_.size();
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(position) * frequencies_[pair];
      cosines_and_sines[pair] = std::cos(angle);
      cosines_and_sines[pairs + pair] = std::sin(angle);
    }
  }

  const std::vector<float>& frequencies() const { return frequencies_; }

 private:
  static float stretched(float frequency, const RopeScaling& scaling) {
    const auto factor = static_cast<float>(scaling.factor);
    const auto positions = static_cast<float>(scaling.original_positions);
    const auto low = static_cast<float>(scaling.low_frequency_factor);
    const auto high = static_cast<float>(scaling.high_frequency_factor);
    const float wavelength = 2 * std::numbers::pi_v<float> / frequency;
    if (wavelength >= positions / low) return frequency / factor;
    if (wavelength <= positions / high) return frequency;
    const float smooth = (positions / wavelength - low) / (high - low);
    return (1 - smooth) * frequency / factor + smooth * frequency;
  }

  std::vector<float> frequencies_;
};

}  // namespace serve::detail
