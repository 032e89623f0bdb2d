#pragma once

#include <optional>
#include <string>
#include <vector>

#include <serve/core/workload.hpp>
#include <serve/engine/result.hpp>

namespace serve::detail {

/// One request's way through a run, in words: why it waited, and what the pool looked like when it was preempted.
class Explanation {
 public:
  /// Throws InputError if the workload has no such request.
  Explanation(RequestId id, const Workload& workload);

  void record(const StepReport& report);
  std::string text(const Result& result) const;

 private:
  /// Consecutive steps in which the same thing was true of the request.
  struct Stretch {
    std::string what;
    Time start;
    Time end;
    std::int64_t first_step = 0;
    std::int64_t last_step = 0;
  };

  std::string describe(const StepReport& report);

  RequestId id_;
  bool resident_ = false;
  bool ended_ = false;
  std::vector<Stretch> stretches_;  ///< Also from before it arrived, as that moment is known only at its end.
};

}  // namespace serve::detail
