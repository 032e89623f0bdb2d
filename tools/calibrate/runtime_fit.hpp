#pragma once
// Fitting runtimes to serving runs, and judging the fit on runs that it never saw.

#include <string>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/study/catalogue.hpp>

#include "tools/calibrate/measured_runs.hpp"

namespace serve::detail {

struct RuntimeProblem {
  struct Run {
    MeasuredRun measured;
    std::size_t hardware = 0;  ///< Its place in that list; likewise the next.
    std::size_t runtime = 0;
    std::string group;  ///< Runs that are held out together, and whose errors are averaged first.
  };

  std::vector<DeviceProfile> hardware;
  /// Where the fit starts. Several are fitted together: what no run of one shows, it takes from the others.
  std::vector<DeviceProfile> runtimes;
  std::vector<Run> runs;
  /// Runs from many hands differ in release, host and flags that nobody wrote down. If this is set, a group's runs on
  /// one runtime may depart from it a little in every constant, as random effects do. Those departures are dropped,
  /// so that no constant is bent to explain one setup.
  bool groups_are_setups = false;
};

struct Prediction {
  Figures fitted{};
  Figures held_out{};  ///< Simulated under constants that were fitted without the run's group.
  bool has_experts = false;
};

struct RuntimeFit {
  std::vector<DeviceProfile> runtimes;  ///< Each with its held-out errors.
  std::vector<Prediction> predictions;  ///< By run.
};

/// It needs at least two groups. Throws InputError for a run that cannot be simulated.
RuntimeFit fit_runtimes(const RuntimeProblem& problem, const Catalogue& policies, const Progress& progress = {});

/// The mean size of a figure's held-out errors: within each group of the runs that `counts`, and then over the groups.
/// Empty if none of them measured it.
std::optional<double> held_out_error(const RuntimeProblem& problem, const RuntimeFit& fit, Figure figure,
                                     const std::function<bool(std::size_t run)>& counts);

/// A CSV of each run's figures: measured, fitted and held out.
std::string residuals_csv(const RuntimeProblem& problem, const RuntimeFit& fit);

}  // namespace serve::detail
