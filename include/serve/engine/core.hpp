#pragma once
// The part of an engine that does not depend on its policies' types. It is compiled once, in the library, which keeps
// the rebuild after an edit to a policy at a few seconds.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <serve/core/workload.hpp>
#include <serve/engine/factory.hpp>
#include <serve/engine/options.hpp>
#include <serve/engine/report.hpp>
#include <serve/engine/result.hpp>
#include <serve/model/model.hpp>
#include <serve/policy/step.hpp>
#include <serve/policy/wiring.hpp>

namespace serve::detail {

/// An engine's policies, as its core reaches them.
struct Policies {
  Wiring wiring;
  std::string scheduler;
  std::string cache;
  std::string quant;
  std::function<void(Step&)> schedule;
  std::function<void(CodecTable&)> choose_codecs;
};

class Core {
 public:
  Core(const Model& model, const EngineOptions& options, const BackendFactory& factory, Policies policies);
  ~Core();
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  RequestId submit(std::shared_ptr<const Submission> submission, Time arrival, std::optional<RequestId> id = {});
  /// Throws InputError for a workload that these policies and limits cannot serve. Then shows it to an oracle.
  void take_on(const Workload& workload);
  bool cancel(RequestId id);
  /// Or all, with none.
  bool empty_tiers_above(std::optional<Tier> kept);
  void advance_to(Time time);
  /// Makes every later submit, cancel and step an error.
  void abandon() noexcept;

  /// Has the scheduler plan a step, starts it, and posts its completion. That takes in its tokens and calls
  /// `completed`, and until then the engine can only be read. A real back end has done the work by the time this
  /// returns.
  void launch(StepObserver completed);
  /// Launches a step, and runs the events up to its completion.
  const StepReport& step();
  /// Calls a run's observer, and meanwhile refuses what would leave the run's record incomplete.
  void show(const StepObserver& observer, const StepReport& report);

  bool busy() const;
  Time now() const;
  /// When a scheduler that idles wants to be asked again; `never` once something has woken it.
  Time asleep_until() const;
  PoolUse pool() const;
  TierUse tier_use(Tier tier) const;
  EventQueue& events() const;
  const Backend& backend() const;
  const Model& model() const;
  const EngineInfo& info() const;
  const Measurements& measurements() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace serve::detail
