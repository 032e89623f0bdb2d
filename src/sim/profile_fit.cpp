#include "src/sim/profile_fit.hpp"

#include <cmath>

#include "src/sim/least_squares.hpp"

namespace serve::detail {

void turn(Knob knob, double factor, DeviceProfile& profile) {
  DeviceProfile::Arithmetic& rates = profile.arithmetic;
  switch (knob) {
    case Knob::weights:
      profile.bandwidth.weights /= factor;
      break;
    case Knob::kv:
      profile.bandwidth.kv /= factor;
      profile.host.compaction *= factor;
      break;
    case Knob::state:
      profile.bandwidth.state /= factor;
      break;
    case Knob::products:
      for (double* rate : {&rates.fp32, &rates.bf16, &rates.int8, &rates.int4, &rates.generic}) {
        *rate /= factor;
      }
      break;
    case Knob::attention:
      rates.attention /= factor;
      break;
    case Knob::recurrence:
      rates.recurrence /= factor;
      break;
    case Knob::overlap:  // The factor goes to the odds against it, which keeps it between 0 and 1.
      rates.overlap /= rates.overlap + factor * (1 - rates.overlap);
      break;
    case Knob::fixed:
      profile.host.step *= factor;
      profile.host.layer *= factor;
      break;
    case Knob::sequence:
      profile.host.sequence *= factor;
      break;
    case Knob::logit:
      profile.host.logit *= factor;
      break;
    case Knob::prefill_layer:
      profile.quirks.prefill_layer *= factor;
      break;
    case Knob::mixed_state:
      profile.quirks.mixed_state *= factor;
      break;
    case Knob::request_intake:
      profile.request_intake *= factor;
      break;
  }
}

DeviceProfile fit_profile(const ProfileFit& fit) {
  const auto profile_at = [&](const std::vector<double>& logarithms) {
    DeviceProfile profile = fit.start;
    for (std::size_t i = 0; i < logarithms.size(); ++i) {
      turn(fit.freedoms[i].knob, std::exp(logarithms[i]), profile);
    }
    return profile;
  };
  LeastSquares problem{.errors = [&](const std::vector<double>& point) { return fit.errors(profile_at(point)); },
                       .noise = fit.noise,
                       .difference = fit.difference};
  for (const ProfileFit::Freedom& freedom : fit.freedoms) {
    problem.spreads.push_back(freedom.spread);
  }
  DeviceProfile profile = profile_at(minimize(problem));
  profile.calibrated = true;
  return profile;
}

}  // namespace serve::detail
