#pragma once
// Recorded workloads. docs/traces.md lists the formats.

#include <optional>
#include <string>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

/// Which trace to replay, and which part of it.
struct TraceOptions {
  /// A file, whose format is recognised from its content; `-` for standard input; or one of published_traces().
  std::string source;
  /// The window, in seconds of the trace's own time: from `start`, which becomes time 0, to just before `end`.
  double start = 0;
  std::optional<double> end;
  double time_scale = 1;  ///< Multiplies arrival times: 0.5 doubles the load.
  /// A tokenizer.json or its folder, to count the tokens of a trace that holds text. Without it they are estimated.
  std::string tokenizer;
  double delay_scale = 1;  ///< Multiplies the pauses and tool calls between the turns of a job.
  /// Plays the window again, with other tokens, until there are `num_prompts` requests.
  bool repeat = false;
};

/// The names of the traces that are downloaded from their publishers on first use.
std::vector<std::string> published_traces();

}  // namespace serve
