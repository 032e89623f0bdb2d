#pragma once
// Counter-based random numbers. A draw depends only on its seed and its index, never on what was drawn before, so
// it is the same in any batch, on any thread and after any preemption.

#include <cmath>
#include <cstdint>
#include <numbers>

#include <serve/core/host_device.hpp>

namespace serve {

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014): a bijection that spreads every bit over all 64.
SERVE_HOST_DEVICE constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Draw number `index` of the stream `seed`. It also serves as the seed of a stream within that stream.
SERVE_HOST_DEVICE constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  return scramble(scramble(seed) + (index + 1) * 0x9e3779b97f4a7c15);
}

/// The same draw as a number in [0, 1).
SERVE_HOST_DEVICE constexpr double random_unit(std::uint64_t seed, std::uint64_t index) {
  return static_cast<double>(random_bits(seed, index) >> 11) * 0x1p-53;
}

/// The same draw as a whole number in [0, bound). It is uniform to within bound / 2^32.
SERVE_HOST_DEVICE constexpr std::uint32_t random_below(std::uint64_t seed, std::uint64_t index, std::uint32_t bound) {
  return static_cast<std::uint32_t>((random_bits(seed, index) >> 32) * bound >> 32);
}

/// A standard normal number from the stream's first two draws, by the Box-Muller transform.
inline double random_normal(std::uint64_t seed) {
  const double radius = std::sqrt(-2 * std::log1p(-random_unit(seed, 0)));
  return radius * std::cos(2 * std::numbers::pi * random_unit(seed, 1));
}

}  // namespace serve
