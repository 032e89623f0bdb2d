#pragma once
// Agents' sessions in the format of WEKA's kv-cache-tester. `servelab keys trace` says how they are read.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <serve/study/workloads.hpp>

#include "src/support/json.hpp"

namespace serve::detail::traces {

struct SessionRequest {
  /// Token p of the block with the id i is token i x block size + p of one stream, so a prompt has few stretches.
  std::vector<std::pair<Tokens, Tokens>> stretches;  ///< Each one's first token and length.
  Tokens input = 0;
  Tokens output = 0;
  int agent = 0;
  std::string tool;
  std::vector<std::int64_t> after;  ///< Earlier requests of the session.
  double pause = 0;                 ///< In seconds, from the end of the last of those.
};

struct Session {
  std::vector<SessionRequest> requests;
  std::int64_t without_output = 0;  ///< Requests that are recorded with none, and are given one token.
};

/// Throws InputError, with the place within the session.
Session read_session(const Json& object);

/// Whether a trace's text is one or more sessions, and no rows.
bool holds_sessions(std::string_view text);

/// Each has `num_prompts` sessions, or all. Those beyond the last are drawn again, with tokens of their own.
Workload draw_sessions(const std::string& name, std::string text, const WorkloadOptions& options);
/// Each `.json` file in it is one session. Only those that are drawn are read.
Workload draw_sessions_from_folder(const std::filesystem::path& folder, const WorkloadOptions& options,
                                   const Progress& progress);

/// The SHA-256 of its sessions' own, one after another by their files' names.
std::string digest_of_folder(const std::filesystem::path& folder);

}  // namespace serve::detail::traces
