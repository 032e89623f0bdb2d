#include "src/model/rotary.hpp"

#include <cmath>
#include <numbers>

namespace serve::detail {
namespace {

float stretched(float frequency, const RopeScaling& scaling) {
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

}  // namespace

Rotary::Rotary(const AttentionShape& shape) {
  for (int pair = 0; pair < shape.rotary_size / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(shape.rotary_size);
    const float frequency = 1 / static_cast<float>(std::pow(shape.rope_theta, double{exponent}));
    frequencies_.push_back(shape.rope_scaling ? stretched(frequency, *shape.rope_scaling) : frequency);
  }
}

void Rotary::angles(Tokens position, float* cosines_and_sines) const {
  const std::size_t pairs = frequencies_.size();
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const float angle = static_cast<float>(position) * frequencies_[pair];
    cosines_and_sines[pair] = std::cos(angle);
    cosines_and_sines[pairs + pair] = std::sin(angle);
  }
}

}  // namespace serve::detail
