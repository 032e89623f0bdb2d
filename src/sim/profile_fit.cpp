#include "src/sim/profile_fit.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include <Eigen/Cholesky>

namespace serve::detail {
namespace {

struct LeastSquares {
  /// The errors at a point; always the same number of them.
  std::function<std::vector<double>(const std::vector<double>& point)> errors;
  /// For each coordinate, how far from 0 it is expected to lie. This settles what the errors leave open.
  std::vector<double> spreads;
  /// The size of an ordinary error. If unset, it is estimated from their median.
  std::optional<double> noise;
  /// Of the finite differences. Errors that are not smooth need a wide one.
  double difference = 1e-4;
};

using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr int max_iterations = 60;
constexpr double huber_knee = 1.345;            // In units of the noise: 95% efficient on normal errors.
constexpr double deviation_per_median = 1.483;  // Of the size of normal errors.
constexpr double least_noise = 1e-5;
constexpr double longest_move = 1;
constexpr double shortest_move = 1e-6;

std::vector<double> plain(const VectorXd& values) { return {values.begin(), values.end()}; }

VectorXd to_eigen(const std::vector<double>& values) { return VectorXd::Map(values.data(), std::ssize(values)); }

double estimate_noise(const VectorXd& errors) {
  std::vector<double> sizes = plain(errors.cwiseAbs());
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::nth_element(sizes.begin(), middle, sizes.end());
  return std::max(least_noise, deviation_per_median * *middle);
}

class Descent {
 public:
  explicit Descent(const LeastSquares& problem)
      : problem_(problem),
        precision_(to_eigen(problem.spreads).cwiseAbs2().cwiseInverse()),
        point_(VectorXd::Zero(precision_.size())),
        errors_(errors_at(point_)) {}

  const VectorXd& point() const { return point_; }

  /// Moves downhill, and returns false if no move worth making is left.
  bool advance() {
    noise_ = problem_.noise ? *problem_.noise : estimate_noise(errors_);
    const VectorXd weights = (huber_knee * noise_ / errors_.array().abs()).min(1) / (noise_ * noise_);
    const MatrixXd slopes = jacobian();
    const MatrixXd weighted = weights.asDiagonal() * slopes;
    const MatrixXd curvature = weighted.transpose().lazyProduct(slopes);
    const VectorXd gradient = weighted.transpose().lazyProduct(errors_) + precision_.cwiseProduct(point_);
    for (;; damping_ *= 10) {
      MatrixXd system = curvature;
      system.diagonal() += (1 + damping_) * precision_;
      const VectorXd move = system.ldlt().solve(-gradient);
      const double length = move.lpNorm<Eigen::Infinity>();
      if (!move.allFinite() || length < shortest_move) return false;
      if (length <= longest_move && accept(point_ + move)) break;
    }
    damping_ /= 10;
    return true;
  }

 private:
  VectorXd errors_at(const VectorXd& point) const { return to_eigen(problem_.errors(plain(point))); }

  MatrixXd jacobian() const {
    MatrixXd slopes(errors_.size(), point_.size());
    for (Eigen::Index i = 0; i < point_.size(); ++i) {
      VectorXd moved = point_;
      moved[i] += problem_.difference;
      slopes.col(i) = (errors_at(moved) - errors_) / problem_.difference;
    }
    return slopes;
  }

  double loss(const VectorXd& point, const VectorXd& errors) const {
    const Eigen::ArrayXd sizes = errors.array().abs() / noise_;
    const Eigen::ArrayXd inner = sizes.min(huber_knee);
    return (inner * (2 * sizes - inner)).sum() + precision_.dot(point.cwiseAbs2());
  }

  bool accept(const VectorXd& point) {
    const VectorXd errors = errors_at(point);
    const bool better = loss(point, errors) < loss(point_, errors_);
    if (better) {
      point_ = point;
      errors_ = errors;
    }
    return better;
  }

  const LeastSquares& problem_;
  VectorXd precision_;
  VectorXd point_;
  VectorXd errors_;
  double noise_ = 1;
  double damping_ = 1;
};

/// Levenberg-Marquardt from the origin, under Huber's loss: an error far beyond the noise pulls no harder for its size.
std::vector<double> minimize(const LeastSquares& problem) {
  Descent descent(problem);
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    if (!descent.advance()) break;
  }
  return plain(descent.point());
}

}  // namespace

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
