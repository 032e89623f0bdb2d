#pragma once
// The engine: a scheduler, a cache policy and a quantization scheme around one step loop.

#include <algorithm>
#include <memory>
#include <utility>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/core/workload.hpp>
#include <serve/engine/core.hpp>
#include <serve/engine/run.hpp>
#include <serve/policy/cache.hpp>
#include <serve/policy/quant.hpp>
#include <serve/policy/scheduler.hpp>

namespace serve {

/// Policies decide; the engine owns memory, time and correctness. It is not thread-safe. After an exception from a
/// policy, a back end or an observer, it refuses further work.
template <class S, class C, class Q>
class Engine {
 public:
  /// Loads the model. Throws InputError, before loading, for whatever cannot work.
  explicit Engine(const Model& model, const EngineOptions& options = {}, S scheduler = {}, C cache = {}, Q quant = {})
      : Engine(*backend_factory(options), model, options, std::move(scheduler), std::move(cache), std::move(quant)) {}

  /// The same on the back end that `factory` makes, whichever the options name.
  Engine(const BackendFactory& factory, const Model& model, const EngineOptions& options = {}, S scheduler = {},
         C cache = {}, Q quant = {})
      : scheduler_(std::move(scheduler)),
        cache_(std::move(cache)),
        quant_(std::move(quant)),
        core_(model, options, factory, wire_policies()) {}

  /// Serves a whole workload. Idle time is jumped over, not slept through. `observer` sees every step's report.
  /// It may cancel a request, but not submit one or step. Throws InputError, before the first step, for a synthetic
  /// load that cannot fit, or one that lacks the predictions which the scheduler needs.
  Result run(const Workload& workload, const StepObserver& observer = {}) {
    return detail::Run(core_, workload, observer).finish();
  }

  /// Schedules one batch, runs it and takes in its tokens. The report is good until the next call.
  const StepReport& step() { return core_.step(); }

  /// Queues a request, which arrives now. Throws InputError if it is malformed. If it can never fit, the next step's
  /// report has it as refused, with the reason.
  RequestId submit(Submission request) { return submit_late(std::move(request), now()); }

  /// The same for a request that arrived earlier, as during the last step. Its latencies count from then.
  RequestId submit_late(Submission request, Time arrival) {
    return core_.submit(std::make_shared<const Submission>(std::move(request)), std::min(arrival, now()));
  }

  /// Ends a request at any stage and frees its memory. False if it had ended already.
  bool cancel(RequestId id) { return core_.cancel(id); }

  /// Empties the prefix cache in every tier, holds included. False, with nothing changed, while a request is running
  /// or swapped out.
  bool reset_prefix_cache() { return core_.empty_tiers_above(std::nullopt); }
  /// The same for the tiers above `tier`, which gets what they had, as far as it has room.
  bool move_prefix_cache_to(Tier tier) { return core_.empty_tiers_above(tier); }

  /// Whether a request is waiting or running, or has an ending that no report has carried yet.
  bool busy() const { return core_.busy(); }

  Time now() const { return core_.now(); }
  /// Moves the clock on, for a caller that has been idle by the wall clock.
  void advance_to(Time time) { core_.advance_to(time); }

  PoolUse pool() const { return core_.pool(); }
  /// The share of the pool that is held.
  double kv_usage() const { return Memory{pool().held()} / Memory{info().cache_memory}; }
  TierUse tier_use(Tier tier) const { return core_.tier_use(tier); }
  const EngineInfo& info() const { return core_.info(); }
  S& scheduler() { return scheduler_; }
  C& cache() { return cache_; }
  detail::Core& core() { return core_; }

 private:
  detail::Policies wire_policies() {
    // Assertions rather than constraints: they give one message in our words, and nothing after it. At class scope,
    // a failed one would make clang complain of every later use of the class too.
    static_assert(Scheduler<S>,
                  "The first argument of Engine must be a scheduler, with a public `void schedule(serve::Step&)`. "
                  "See docs/schedulers.md.");
    static_assert(!Scheduler<S> || CachePolicy<C>,
                  "The second argument of Engine must be a cache policy: a serve::Cache<...>, or a class with "
                  "`serve::Eviction evict(const serve::Shortage&)`, `void place(serve::Placement&)`, "
                  "`void offload(serve::Offload&)`, or both "
                  "`serve::Budget budget(int)` and `void select(serve::Selection&)`. See docs/caches.md.");
    static_assert(!Scheduler<S> || !CachePolicy<C> || QuantScheme<Q>,
                  "The third argument of Engine must be a quantization scheme, with a public "
                  "`void choose(auto& table) const`. See docs/quantization.md.");
    detail::Policies policies;
    if constexpr (Scheduler<S> && CachePolicy<C> && QuantScheme<Q>) {
      policies.scheduler = detail::wire(scheduler_, policies.wiring);
      policies.cache = detail::wire(cache_, policies.wiring);
      policies.quant = detail::wire(quant_, policies.wiring);
      policies.schedule = [this](Step& step) { scheduler_.schedule(step); };
      policies.choose_codecs = [this](CodecTable& table) { quant_.choose(table); };
    }
    return policies;
  }

  S scheduler_;
  C cache_;
  Q quant_;
  detail::Core core_;
};

}  // namespace serve
