#include "src/sim/least_squares.hpp"

#include <algorithm>
#include <cmath>

#include <Eigen/SparseCholesky>

namespace serve::detail {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;
using Sparse = Eigen::SparseMatrix<double>;

constexpr int max_iterations = 60;
constexpr double huber_knee = 1.345;            // In units of the noise: 95% efficient on normal errors.
constexpr double deviation_per_median = 1.483;  // Of the size of normal errors.
constexpr double least_noise = 1e-5;
constexpr double longest_move = 1;

std::vector<double> as_numbers(const VectorXd& values) { return {values.begin(), values.end()}; }

VectorXd to_eigen(const std::vector<double>& values) { return VectorXd::Map(values.data(), std::ssize(values)); }

double estimate_noise(const VectorXd& errors) {
  std::vector<double> sizes = as_numbers(errors.cwiseAbs());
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
        errors_(errors_at(point_)),
        counts_(problem.weights.empty() ? VectorXd::Ones(errors_.size()) : to_eigen(problem.weights)) {}

  const VectorXd& point() const { return point_; }

  /// Moves downhill, and returns false if no move worth making is left.
  bool advance() {
    noise_ = problem_.noise ? *problem_.noise : estimate_noise(errors_);
    const VectorXd weights = counts_.array() * (huber_knee * noise_ / errors_.array().abs()).min(1) / (noise_ * noise_);
    const Sparse slopes = jacobian().sparseView();  // Most constants of a large fit move few of its errors.
    const Sparse weighted = weights.asDiagonal() * slopes;
    const Sparse curvature = weighted.transpose() * slopes;
    const VectorXd gradient = weighted.transpose() * errors_ + precision_.cwiseProduct(point_);
    const Sparse prior(precision_.asDiagonal());
    for (;; damping_ *= 10) {
      const Eigen::SimplicialLDLT<Sparse> system(curvature + (1 + damping_) * prior);
      if (system.info() != Eigen::Success) return false;
      const VectorXd move = system.solve(-gradient);
      const double length = move.lpNorm<Eigen::Infinity>();
      if (!move.allFinite() || length < problem_.tolerance) return false;
      if (length <= longest_move && accept(point_ + move)) break;
    }
    damping_ /= 10;
    return true;
  }

 private:
  VectorXd errors_at(const VectorXd& point) const { return to_eigen(problem_.errors(as_numbers(point))); }

  MatrixXd jacobian() const {
    MatrixXd slopes(errors_.size(), point_.size());
    if (problem_.slopes) {
      const std::vector<std::vector<double>> columns = problem_.slopes(as_numbers(point_), as_numbers(errors_));
      for (Eigen::Index i = 0; i < point_.size(); ++i) {
        slopes.col(i) = to_eigen(columns[i]);
      }
      return slopes;
    }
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
    return (counts_.array() * inner * (2 * sizes - inner)).sum() + precision_.dot(point.cwiseAbs2());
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
  VectorXd counts_;
  double noise_ = 1;
  double damping_ = 1;
};

}  // namespace

std::vector<double> minimize(const LeastSquares& problem) {
  Descent descent(problem);
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    if (!descent.advance()) break;
  }
  return as_numbers(descent.point());
}

}  // namespace serve::detail
