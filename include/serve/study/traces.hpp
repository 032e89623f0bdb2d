#pragma once
// Recorded workloads. `servelab keys trace` lists the formats.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

/// Which trace to replay, and which part of it.
struct TraceOptions {
  /// A file, whose format is recognised from its content; a folder of agents' sessions; `-` for standard input; or one
  /// of published_traces().
  std::string source;
  /// The window, in seconds of the trace's own time: from `start` to just before `end`.
  double start = 0;
  std::optional<double> end;
  double time_scale = 1;  ///< Multiplies arrival times: 0.5 doubles the load.
  /// A tokenizer.json or its folder, to count the tokens of a trace that holds text. Without it they are estimated.
  std::string tokenizer;
  double delay_scale = 1;  ///< Multiplies the pauses and tool calls between the turns of a job.
  /// Plays the window again, with other tokens, until there are `num_prompts` requests.
  bool repeat = false;
  /// Time 0 is `start`, or the trace's first request if that is later. Otherwise the wait for it is part of the run.
  bool skip_idle_start = true;
  std::string time_unit;  ///< "s", "ms", "us" or "ns", for times of arrival that state none.
  /// For a log with names of its own, as in {"input_length", "prompt_tokens"}.
  std::map<std::string, std::string> columns;

  // For agents' sessions.
  std::optional<double> max_pause;  ///< In seconds. A longer one is cut to it, before `delay_scale`.
  /// A session ends before its first request whose prompt and output together are longer.
  std::optional<Tokens> max_context;
};

/// The names of the traces that are downloaded from their publishers on first use.
std::vector<std::string> published_traces();

}  // namespace serve
