#pragma once
// Describes a workload in a few numbers, and makes it. docs/workloads.md has examples.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/core/workload.hpp>
#include <serve/study/traces.hpp>

namespace serve {

inline constexpr std::int64_t max_workload_requests = 10'000'000;
/// The longest prompt or output that a workload may ask for.
inline constexpr Tokens max_workload_tokens = 100'000'000;

/// Requests that are added to the background load at one moment.
struct Injection {
  Duration at{};
  std::int64_t count = 1;
  std::optional<Tokens> input_len;  ///< The workload's own, if not set.
  std::optional<Tokens> output_len;
  std::string group = "injected";  ///< Their attribute `group`. That of all other requests is "background".
};

/// A class of service.
struct SloTier {
  std::string name;  ///< The attribute `tier` of its requests; the tier's place in the list, if empty.
  double share = 1;  ///< Relative to the other tiers'.
  Slo slo;
  std::optional<int> priority;
};

/// Labels drawn from the seed, the same for all turns of a conversation. What a trace states itself is left alone.
struct Overlay {
  int tenants = 0;         ///< They are named "tenant-0" and so on.
  double tenant_skew = 0;  ///< Tenant k's share goes as 1 / (k + 1)^skew.
  int priorities = 0;      ///< Levels from 0 to this less 1, all equally likely.
  std::vector<SloTier> slo_tiers;
  /// The one output limit that policies see; by default the workload's longest output. A longer one is truncated.
  std::optional<Tokens> max_tokens;
  /// In place of that, each limit is its request's true length, as `vllm bench serve` sends it. A policy that reads one
  /// is then an oracle.
  bool exact_limits = false;
  /// Gives each request a predicted length, whose logarithm errs by this standard deviation. 0 is an oracle's.
  std::optional<double> length_hints;
};

/// The defaults are those of `vllm bench serve` with its random data set, but for the output limit, and a seed gives
/// the lengths and the arrival times that it gives there.
struct WorkloadOptions {
  static constexpr std::int64_t default_num_prompts = 1000;

  std::uint64_t seed = 0;
  /// By default 1,000, or the whole of a trace. It leaves out injections and the later turns of made-up conversations.
  std::optional<std::int64_t> num_prompts;
  /// Requests a second; infinity sends all at time 0. If not set, a trace keeps its times and all else is sent at 0.
  std::optional<double> request_rate;
  double burstiness = 1;             ///< The gamma shape of the gaps: 1 is Poisson, less is burstier, infinity is even.
  std::int64_t max_concurrency = 0;  ///< 0 is no limit.

  Tokens input_len = 1024;
  Tokens output_len = 128;
  double range_ratio = 0;  ///< Lengths are uniform within this share of their mean, either way.
  /// Standard deviation over mean of lengths that are gamma, in place of uniform: 1 is exponential.
  double input_spread = 0;
  double output_spread = 0;
  std::optional<Tokens> max_input_len;  ///< A longer draw is cut to it, as with the next.
  std::optional<Tokens> max_output_len;
  Tokens prefix_len = 0;  ///< Shared tokens before the `input_len` private ones.
  int prefix_groups = 1;  ///< How many different prefixes there are.

  /// If above 0, this many closed loops: each sends its next prompt when its last one has been answered.
  std::int64_t streams = 0;
  /// Requests in a conversation. Each later prompt holds all earlier prompts and outputs, and `turn_len` new tokens.
  int turns = 1;
  std::optional<int> max_turns;    ///< If set, a conversation has from `turns` to this many, all equally likely.
  std::optional<Tokens> turn_len;  ///< `input_len`, if not set.
  double think_seconds = 0;        ///< The mean pause before a later turn or a stream's next prompt.
  /// The mean length of a tool call between turns, which every turn has as the attribute `expected_tool_seconds`. The
  /// turn before a call has its true length as `tool_seconds`, which is for oracles.
  double tool_seconds = 0;
  double delay_spread = 0;  ///< Standard deviation over mean of both, which are gamma: 0 is fixed, 1 exponential.
  double turns_spread = 0;  ///< If above 0, the number of turns is gamma around `turns`, and `max_turns` cuts it.
  /// After each turn but the last, this many sub-agents start from its context. Each has `fan_out_turns` turns of its
  /// own, and the next turn waits for all of them and reads their last answers.
  int fan_out = 0;
  int fan_out_turns = 1;

  std::vector<Injection> injections;
  Overlay overlay;
  TraceOptions trace;  ///< If it has a source, that takes the place of the options from `input_len` to `fan_out_turns`.
};

/// The same options give the same workload. Throws InputError for a mistake in them or in the trace.
Workload make_workload(const WorkloadOptions& options, const Progress& progress = {});

/// The SHA-256 of the trace's file in hexadecimal, or nothing if there is no trace or it comes through a pipe.
/// A published trace is not downloaded for this.
std::string trace_digest(const WorkloadOptions& options);

}  // namespace serve
