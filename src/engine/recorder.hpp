#pragma once

#include <serve/core/parameters.hpp>
#include <serve/engine/result.hpp>

namespace serve::detail {

/// Folds the reports of a run into its Result.
class Recorder {
 public:
  Recorder(const EngineInfo& info, const Measurements& measurements, std::int64_t requests, Time start);

  void record(const StepReport& report);
  Result finish();

 private:
  void record_token(const Generated& token);
  void close_run(RequestId request, std::int64_t next_first);
  void add_to_totals(const StepReport& report);
  void take_snapshot(const StepReport& report);
  void read_series(Time now);

  const Measurements* measurements_;
  Result result_;
  std::vector<StepRun> open_runs_;    ///< By request; apart from its record, so that a token touches little memory.
  std::size_t snapshot_spacing_ = 1;  ///< In steps; a power of two.
};

}  // namespace serve::detail
