#include "src/sim/profile_fit.hpp"

#include <cmath>

namespace serve::detail {

DeviceProfile turned(DeviceProfile profile, std::span<const Freedom> freedoms, std::span<const double> logarithms) {
  for (std::size_t i = 0; i < freedoms.size(); ++i) {
    freedoms[i].knob(profile, std::exp(logarithms[i]));
  }
  return profile;
}

DeviceProfile fit_profile(const ProfileFit& fit) {
  LeastSquares problem{
      .errors = [&](const std::vector<double>& point) { return fit.errors(turned(fit.start, fit.freedoms, point)); },
      .noise = fit.noise,
      .difference = fit.difference,
      .weights = fit.weights};
  for (const Freedom& freedom : fit.freedoms) {
    problem.spreads.push_back(freedom.spread);
  }
  DeviceProfile profile = turned(fit.start, fit.freedoms, minimize(problem));
  profile.calibrated = true;
  return profile;
}

}  // namespace serve::detail
