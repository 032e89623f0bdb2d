#pragma once
// Serving metrics as `vllm bench serve` defines them, and what it cannot tell. docs/experiments.md has the definitions.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <serve/core/workload.hpp>
#include <serve/engine/result.hpp>
#include <serve/study/distribution.hpp>

namespace serve {

struct MetricOptions {
  /// Targets for every request. Where a request has targets of its own, the stricter holds.
  Slo goodput;
  /// If given, only these requests count. Rates are still over the whole run's duration.
  std::function<bool(const Submission&)> include;
  /// The shares of the requests, the first sent and the last, that are left out: they met an engine that was filling or
  /// emptying. The duration is then the time in which as many as are counted ended, after as many as warm up had.
  double warm_up = 0;
  double drain = 0;
  Duration goodput_itl = forever;  ///< A target for a request's longest gap between two tokens.
  Duration goodput_jct = forever;  ///< One for its whole job. A request that is in no conversation is a job by itself.
};

/// Times are in seconds. Latencies, token totals and rates are of completed requests only.
struct Metrics {
  double duration = 0;  ///< From the start of the run, not from the first arrival, to the last ending.
  std::int64_t completed = 0;
  std::int64_t failed = 0;     ///< Refused or cancelled. This and the next count the warm-up and the drain too.
  std::int64_t truncated = 0;  ///< Completed, but with less output than they were to have.
  Tokens total_input_tokens = 0;
  Tokens total_output_tokens = 0;
  /// Completed requests that met all their targets; none if no request had any.
  std::optional<std::int64_t> good;

  Distribution ttft;  ///< From arrival to the first token.
  Distribution tpot;  ///< Each request's mean gap between tokens; one with a single token has none.
  Distribution itl;   ///< Every gap between tokens, pooled over requests.
  Distribution e2el;  ///< From arrival to the last token.
  /// `e2el` over the output's length: the normalized latency of the Orca and vLLM papers.
  Distribution normalized;
  Distribution jct;             ///< Of each conversation or job whose turns all completed: first arrival to last token.
  Distribution job_normalized;  ///< That over all its output tokens: Autellix's program-level token latency.

  // In whole seconds counted from the first arrival, as vLLM has them.
  Tokens max_output_tokens_per_s = 0;
  std::int64_t max_concurrent_requests = 0;

  // Of failed requests too.
  std::int64_t preemptions = 0;
  Tokens recomputed_tokens = 0;
  Tokens prefix_hit_tokens = 0;
  ByTier<Tokens> hit_tokens;        ///< The same, by where they came from.
  std::uint64_t output_digest = 0;  ///< A hash of every request's generated ids, in the workload's order.
  Waits waits;                      ///< Summed over completed requests.

  double per_second(double amount) const { return duration > 0 ? amount / duration : 0; }
  double request_throughput() const { return per_second(completed); }
  double output_throughput() const { return per_second(total_output_tokens); }
  double total_token_throughput() const { return per_second(total_input_tokens + total_output_tokens); }
};

/// Whether a request completed within the stricter of two sets of targets.
bool meets_targets(const Outcome& request, const Slo& for_all, const Slo& own);

/// `result` is that of running `workload`.
Metrics measure(const Result& result, const Workload& workload, const MetricOptions& options = {});

/// One sentence on what the requests waited for, and where the steps' time went. It takes a second run to tell whether
/// that is a bottleneck, which `servelab bench` makes.
std::string bottleneck(const Result& result, const Metrics& metrics);

/// One run's set-up and metrics, for a terminal.
/// It ends with `finding`, by default that of bottleneck().
std::string results_table(const Result& result, const Metrics& metrics, const std::string& finding = {});

/// Several runs side by side, each under its name.
std::string comparison_table(std::span<const std::pair<std::string, Metrics>> runs);

}  // namespace serve
