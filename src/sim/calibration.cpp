#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/sim/profile_fit.hpp"

namespace serve {
namespace {

using detail::Knob;
using Steps = std::vector<TimedStep>;

constexpr std::size_t max_steps_of_a_kind = 500;
constexpr Knob time_knobs[] = {Knob::weights,   Knob::kv,          Knob::state,        Knob::products,
                               Knob::attention, Knob::recurrence,  Knob::fixed,        Knob::sequence,
                               Knob::logit,     Knob::mixed_state, Knob::prefill_layer};

/// One step in each four is held out, at a random place so that no rhythm of the steps can line up with it.
std::pair<Steps, Steps> split(std::span<const TimedStep> steps) {
  Steps fitted;
  Steps held_out;
  std::size_t index = 0;
  for (const TimedStep& step : steps) {
    if (step.load.tokens() == 0 || step.duration <= Duration{}) continue;
    (index % 4 == random_below(0, index / 4, 4) ? held_out : fitted).push_back(step);
    ++index;
  }
  return {fitted, held_out};
}

/// A long log is mostly decoding. An even sample of each kind of step is quicker to fit, and fair to prefill.
Steps even_sample(const Steps& steps) {
  Steps decoding;
  Steps prefilling;
  for (const TimedStep& step : steps) {
    (step.load.prefills > 0 ? prefilling : decoding).push_back(step);
  }
  Steps sample;
  for (const Steps* kind : {&decoding, &prefilling}) {
    const std::size_t count = std::min(kind->size(), max_steps_of_a_kind);
    for (std::size_t i = 0; i < count; ++i) {
      sample.push_back((*kind)[i * kind->size() / count]);
    }
  }
  return sample;
}

std::vector<double> log_errors(const CostModel& costs, const Steps& steps) {
  std::vector<double> errors;
  errors.reserve(steps.size());
  for (const TimedStep& step : steps) {
    errors.push_back(std::log(costs.cost(step.load).total() / step.duration));
  }
  return errors;
}

double quantile(std::vector<double> values, double share) {
  const auto place = values.begin() + std::lround(share * (std::ssize(values) - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

PredictionError error_on(const CostModel& costs, const Steps& steps) {
  std::vector<double> sizes;
  Duration predicted_sum{};
  Duration measured_sum{};
  for (const TimedStep& step : steps) {
    const Duration predicted = costs.cost(step.load).total();
    sizes.push_back(std::abs(predicted / step.duration - 1));
    predicted_sum += predicted;
    measured_sum += step.duration;
  }
  return {.steps = std::ssize(steps),
          .median = quantile(sizes, 0.5),
          .mean = std::reduce(sizes.begin(), sizes.end()) / std::ssize(sizes),
          .p90 = quantile(sizes, 0.9),
          .of_sum = predicted_sum / measured_sum - 1};
}

/// The mean size of the errors, in which a stalled step counts for no more than a badly predicted one.
double misfit(const std::vector<double>& errors) {
  const double cap = 0.15;
  const auto add = [&](double sum, double error) { return sum + std::min(std::abs(error), cap); };
  return std::accumulate(errors.begin(), errors.end(), 0.0, add) / std::ssize(errors);
}

/// The fit begins at the right overall speed, and so takes only proportions from the starting profile.
detail::ProfileFit plan_fit(const DeviceProfile& start, const ModelShape& shape, const CodecTable& codecs,
                            const Steps& sample) {
  detail::ProfileFit fit{.start = start, .freedoms = {{Knob::overlap, 2}}};
  fit.errors = [&](const DeviceProfile& profile) { return log_errors(CostModel(profile, shape, codecs), sample); };
  const double slowness = std::exp(-quantile(fit.errors(start), 0.5));
  for (const Knob knob : time_knobs) {
    detail::turn(knob, slowness, fit.start);
    fit.freedoms.push_back({knob, 1});
  }
  fit.start.bandwidth.activations /= slowness;
  return fit;
}

}  // namespace

Calibration calibrate(const DeviceProfile& start, const ModelShape& shape, const CodecTable& codecs,
                      std::span<const TimedStep> steps) {
  if (start.fixed_step) {
    throw InputError(fmt::format("the profile '{}' gives every step one time, so it has nothing to fit", start.name));
  }
  const auto [fitted, held_out] = split(steps);
  if (fitted.size() + held_out.size() < min_calibration_steps) {
    throw InputError(fmt::format("calibration needs at least {} steps that did work, and has {}", min_calibration_steps,
                                 fitted.size() + held_out.size()));
  }
  const Steps sample = even_sample(fitted);
  detail::ProfileFit fit = plan_fit(with_derived_rates(start), shape, codecs, sample);

  // The tile is a whole number, so each size gets a fit of its own. A larger one must earn its place.
  constexpr double required_gain = 0.97;
  DeviceProfile best;
  std::optional<double> least_error;
  for (Tokens tile = 1; tile <= 128; tile *= 2) {
    fit.start.arithmetic.tile_rows = tile;
    const DeviceProfile profile = detail::fit_profile(fit);
    const double error = misfit(fit.errors(profile));
    if (!least_error || error < required_gain * *least_error) {
      best = profile;
      least_error = error;
    }
  }
  const CostModel costs(best, shape, codecs);
  return {best, error_on(costs, fitted), error_on(costs, held_out)};
}

}  // namespace serve
