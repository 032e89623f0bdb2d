#pragma once
// Fitting some of a profile's constants to any measurements.

#include <functional>
#include <optional>
#include <vector>

#include <serve/sim/profile.hpp>

namespace serve::detail {

/// Constants that a fit moves together, by one positive factor. So none turns negative, and one that the starting
/// profile leaves out stays out.
enum class Knob {
  weights,
  kv,
  state,
  products,  ///< The rates of all forms of weights.
  attention,
  recurrence,
  overlap,
  fixed,  ///< The host's costs for a step and for a layer.
  sequence,
  logit,
  prefill_layer,
  mixed_state,
  request_intake,
};

struct ProfileFit {
  struct Freedom {
    Knob knob{};
    double spread = 1;  ///< How far the logarithm of its factor is expected to lie from 0.
  };

  DeviceProfile start;
  std::vector<Freedom> freedoms;
  /// The logarithm of predicted over measured, for each measurement.
  std::function<std::vector<double>(const DeviceProfile&)> errors;
  std::optional<double> noise;  ///< See LeastSquares, also for the next.
  double difference = 1e-4;
};

/// Makes what the knob stands for take `factor` times as long.
void turn(Knob knob, double factor, DeviceProfile& profile);

DeviceProfile fit_profile(const ProfileFit& fit);

}  // namespace serve::detail
