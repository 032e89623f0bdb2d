#pragma once
// What one step tells its caller.

#include <array>
#include <functional>
#include <string>
#include <vector>

#include <serve/core/drafts.hpp>
#include <serve/core/kernel_profile.hpp>
#include <serve/core/replicas.hpp>
#include <serve/core/request.hpp>
#include <serve/core/sampling.hpp>
#include <serve/core/step_cost.hpp>
#include <serve/core/tiers.hpp>
#include <serve/memory/pool_use.hpp>

namespace serve {

/// Time spent in the queue, by what kept its head out, or waiting for a load.
struct Waits {
  static constexpr int kinds = number(Obstacle::copy) + 1;
  std::array<Duration, kinds> parts{};

  Duration& operator[](Obstacle obstacle) { return parts[number(obstacle)]; }
  Duration operator[](Obstacle obstacle) const { return parts[number(obstacle)]; }
};

/// How a request ended, and what happened to it on the way.
struct Outcome {
  RequestId id{};
  Ending ending = Ending::length;
  int preemptions = 0;
  bool rejected = false;  ///< It could have run, and it was the scheduler that refused it.
  std::string reason;     ///< Why it was refused.
  Time arrival;
  Time first_token = never;
  Time end;
  Tokens prompt_length = 0;
  Tokens generated = 0;
  Tokens prefix_hit_tokens = 0;  ///< Tokens that it never had to compute.
  Tokens recomputed_tokens = 0;  ///< Tokens that it computed again after a preemption.
  Bytes cache_bytes = 0;         ///< Of the pages, shared ones too, and the slot that it held at its end.
  std::uint64_t digest = 0;      ///< A hash of the generated ids.
  Waits waits;
  bool truncated = false;  ///< The model length or its limit ended it before the output that it was to have.
  /// Where its prefix hit's pages came from: the disk, if they were not yet on the host when it could have run.
  ByTier<Tokens> hit_tokens;
  std::vector<Visit> visits;  ///< In a fleet, in order.

  bool completed() const { return ending == Ending::length || ending == Ending::stop; }
};

struct Generated {
  RequestId request{};
  Sample sample;
};

struct StepReport {
  /// False if the call only brought news of ended requests, or the scheduler chose to idle. That is no step: it takes
  /// no time and no index.
  bool ran = false;
  std::int64_t index = 0;
  Time start;
  Duration duration{};
  Time wake = never;  ///< When the scheduler, having idled, wants to be asked again.

  std::vector<Work> batch;  ///< In the order of the grants.
  std::vector<RequestId> admitted;
  std::vector<RequestId> preempted;
  std::vector<Generated> tokens;
  std::vector<RequestId> first_tokens;  ///< Those that have had no token before.
  std::vector<Drafted> drafts;          ///< Those that were offered or verified in this step.
  std::vector<Outcome> ended;           ///< With those refused or cancelled since the last call.

  // As things stood while the batch ran.
  std::int64_t resident = 0;
  std::int64_t waiting = 0;
  Obstacle obstacle = Obstacle::none;  ///< What kept the waiting out.
  PoolUse pool;
  StepLoad load;
  StepCost causes;        ///< All zero where the time is measured and not modelled.
  KernelProfile kernels;  ///< All zero except on `cpu` and `reference`.
  std::int64_t checkpoints_saved = 0;
  std::int64_t checkpoints_skipped = 0;  ///< For want of room.
  std::int64_t thinnings = 0;            ///< Sequences that KV eviction compacted.
  Bytes freed_by_thinning = 0;           ///< The rise in available memory. Copying shared pages makes it negative.

  std::vector<Transfer> copies;  ///< Those that have been started since the last step. They may outlast this one.
  TierTraffic traffic;           ///< Of those.
  ByTier<Bytes> tier_bytes;      ///< What the host and the disk hold at the step's end.

  PoolUse pool_after;  ///< Once those that ended have let go of their memory.

  // By the wall clock on every back end.
  Duration scheduler_time{};  ///< In `schedule`, with the engine's work on its behalf.
  Duration cache_time{};      ///< In the cache policy's decisions, which mostly fall within the scheduler's time.
  Duration drafter_time{};    ///< Also within it. The MTP head is the back end's work.

  // In a fleet.
  ReplicaId replica{};              ///< Whose step it is. `index` counts that replica's steps.
  std::vector<Handover> handovers;  ///< Those that any replica has started since the fleet's last report.

  Time end() const { return start + duration; }
};

using StepObserver = std::function<void(const StepReport&)>;

}  // namespace serve
