#pragma once
// Fitting some of a profile's constants to any measurements.

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include <serve/sim/profile.hpp>

#include "src/sim/least_squares.hpp"

namespace serve::detail {

/// Moves constants together, so that what they stand for takes `factor` times as long. None turns negative, and one
/// that the starting profile leaves out stays out.
using Knob = void (*)(DeviceProfile& profile, double factor);

namespace knob {

template <auto section, auto... members>
void amounts(DeviceProfile& profile, double factor) {
  ((profile.*section.*members *= factor), ...);
}

template <auto section, auto... members>
void rates(DeviceProfile& profile, double factor) {
  ((profile.*section.*members /= factor), ...);
}

template <auto... members>
constexpr Knob bandwidth = rates<&Hardware::bandwidth, members...>;
template <auto... members>
constexpr Knob arithmetic = rates<&Hardware::arithmetic, members...>;
template <auto... members>
constexpr Knob kernels = amounts<&Hardware::kernels, members...>;
template <auto... members>
constexpr Knob host = amounts<&Runtime::host, members...>;

using Bandwidth = Hardware::Bandwidth;
using Arithmetic = Hardware::Arithmetic;
using Kernels = Hardware::Kernels;
using Host = Runtime::Host;

inline constexpr Knob weights = bandwidth<&Bandwidth::weights, &Bandwidth::experts>;
inline constexpr Knob kv = bandwidth<&Bandwidth::kv, &Bandwidth::fp8_kv, &Bandwidth::compaction>;
inline constexpr Knob state = bandwidth<&Bandwidth::state>;
inline constexpr Knob activations = bandwidth<&Bandwidth::activations>;
inline constexpr Knob products =
    arithmetic<&Arithmetic::fp32, &Arithmetic::bf16, &Arithmetic::int8, &Arithmetic::int4, &Arithmetic::generic,
               &Arithmetic::fp8, &Arithmetic::fp8_block, &Arithmetic::fp4>;
inline constexpr Knob attention = arithmetic<&Arithmetic::attention, &Arithmetic::scoring>;
inline constexpr Knob recurrence = arithmetic<&Arithmetic::recurrence>;
inline constexpr Knob codec = arithmetic<&Arithmetic::codec>;
inline constexpr Knob generic_codec = arithmetic<&Arithmetic::generic_codec>;
inline constexpr Knob launches = kernels<&Kernels::product, &Kernels::rounding, &Kernels::attention,
                                         &Kernels::recurrence, &Kernels::experts, &Kernels::pointwise>;
inline constexpr Knob sequence = host<&Host::sequence>;
inline constexpr Knob logit = host<&Host::logit, &Host::logit_bytes>;
inline constexpr Knob prefill_layer = amounts<&Runtime::quirks, &Runtime::Quirks::prefill_layer>;
inline constexpr Knob mixed_state = amounts<&Runtime::quirks, &Runtime::Quirks::mixed_state>;
inline constexpr Knob request_intake = amounts<&Runtime::front_end, &Runtime::FrontEnd::intake>;

/// The factor goes to the odds against it, which keeps it between 0 and 1.
template <auto member>
void odds(DeviceProfile& profile, double factor) {
  double& share = profile.arithmetic.*member;
  share /= share + factor * (1 - share);
}

inline constexpr Knob overlap = odds<&Arithmetic::overlap>;

/// All that a step costs however little it holds.
inline void fixed(DeviceProfile& profile, double factor) {
  host<&Host::step, &Host::layer>(profile, factor);
  launches(profile, factor);
}

inline void expert_skew(DeviceProfile& profile, double factor) { profile.expert_skew *= factor; }

}  // namespace knob

struct Freedom {
  Knob knob = nullptr;
  double spread = 1;  ///< How far the logarithm of its factor is expected to lie from 0.
};

DeviceProfile turned(DeviceProfile profile, std::span<const Freedom> freedoms, std::span<const double> logarithms);

struct ProfileFit {
  DeviceProfile start;
  std::vector<Freedom> freedoms;
  /// The logarithm of predicted over measured, for each measurement.
  std::function<std::vector<double>(const DeviceProfile&)> errors;
  std::optional<double> noise;  ///< See LeastSquares, also for the next two.
  double difference = 1e-4;
  std::vector<double> weights;
};

DeviceProfile fit_profile(const ProfileFit& fit);

}  // namespace serve::detail
