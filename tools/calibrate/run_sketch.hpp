#pragma once
// A fit asks thousands of times what a run would give under other constants, and a simulation takes a tenth of a
// second. But while the batches stay as they are, each figure is a weighted sum of the steps' times. A sketch keeps
// those weights, for a few dozen kinds of step. It is exact under the profile that it was made with, and is made again
// as the fit moves.

#include <serve/sim/cost_model.hpp>
#include <serve/study/catalogue.hpp>

#include "tools/calibrate/measured_runs.hpp"

namespace serve::detail {

/// What `sim` gives for the run under this profile. Throws InputError, with the run's name, if it cannot be made whole.
Figures simulate(const MeasuredRun& run, const DeviceProfile& profile, const Catalogue& policies);

class RunSketch {
 public:
  RunSketch() = default;
  RunSketch(const MeasuredRun& run, const DeviceProfile& profile, const Catalogue& policies);

  /// First gives the profile those settings that the run's flags override.
  Figures predict(DeviceProfile& profile) const;
  bool has_experts() const { return demand_.experts.layers > 0; }

  /// Steps of about one size.
  struct Kind {
    StepLoad load;      ///< Their mean.
    Figures weights{};  ///< How often such a step is in the run's duration, the mean TTFT and the mean TPOT.
  };

 private:
  /// The duration, TTFT and TPOT in seconds, as far as they go by the profile.
  Figures modelled_times(const DeviceProfile& profile) const;

  ModelDemand demand_;
  bool is_async_ = false;
  double graph_tokens_ = 0;
  double mean_prompt_ = 0;
  std::vector<Kind> kinds_;
  Figures simulated_{};
  Figures times_{};        ///< The same as a duration and two latencies, in seconds.
  Figures other_times_{};  ///< Their parts that no constant moves, such as waiting for an arrival.

  LargestStep largest_step_;
  std::optional<double> utilization_;
  double pool_ = 0;
  Figures pool_elasticity_{};  ///< The figures go as the pool's size to these powers.
};

}  // namespace serve::detail
