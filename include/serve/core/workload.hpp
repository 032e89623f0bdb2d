#pragma once

#include <optional>
#include <string>
#include <vector>

#include <serve/core/submission.hpp>
#include <serve/core/types.hpp>

namespace serve {

/// A request and when it is sent.
struct Arrival {
  Submission request;
  Duration at{};  ///< Since the start of the run.
  /// The index of an earlier request that has to end first. This one is then sent `delay` later, and not before `at`.
  /// That makes conversations, agent jobs and closed loops. If the earlier one fails, this one is still sent.
  std::optional<std::int64_t> after;
  Duration delay{};
  /// Further earlier requests that have to end first, where a job joins. `delay` counts from the last of them all.
  std::vector<std::int64_t> also_after;
};

/// What `Engine::run` serves. Request i has the id i, and requests that are due together arrive in that order.
struct Workload {
  std::vector<Arrival> arrivals;
  /// If above 0, the client keeps at most this many requests in flight. As in `vllm bench serve`, a request that it
  /// holds back arrives when it is sent, so that wait is in no latency.
  std::int64_t max_concurrency = 0;
  /// What its user should be told, a line each: rows of a trace that were dropped, lengths that are estimates.
  std::vector<std::string> notes;

  /// The run is refused if any request can never fit. Otherwise that request fails, and the others go on.
  bool must_fit = false;
  /// Some requests have no length hint, and one limit for all, so a scheduler that needs predictions is refused.
  bool lacks_predictions = false;
  /// The length hints are the true lengths, so a policy that goes by them is an oracle.
  bool hints_are_exact = false;

  void add(Submission request, Duration at = {}) { arrivals.push_back({.request = std::move(request), .at = at}); }
};

}  // namespace serve
