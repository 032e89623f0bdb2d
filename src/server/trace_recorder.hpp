#pragma once

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>

#include <serve/core/submission.hpp>
#include <serve/engine/report.hpp>

namespace serve::detail {

/// Writes what a server served in the native format of docs/traces.md. It keeps lengths, times and which prompts begin
/// alike, and nothing from which a prompt could be recovered or a guess at one be checked.
class TraceRecorder {
 public:
  static constexpr Tokens hash_block_size = 16;

  /// It goes on after what an earlier server has recorded there. Throws InputError if the file cannot be written, or
  /// holds anything else.
  explicit TraceRecorder(std::string path);

  /// The keys of a request's line that are known on its arrival. Any thread may call it.
  std::string describe(const Submission& request) const;
  /// The first call is at time 0, or at the latest time of an earlier trace.
  void arrived(Time time) { origin_ = std::min(origin_, time); }
  /// A sequence that got no token is left out, since nothing says how long it would have been.
  /// Each line is written at once, so a kill loses none. A failure ends the recording, and not the server.
  void record(const std::string& description, const Outcome& outcome);
  /// Throws Error if the recording has failed.
  void finish() const;

 private:
  /// Takes the file for this server alone, and finds where its trace ends. False if it is empty.
  bool take_up_earlier_trace();
  void append(std::string_view line);

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::string failure_;
  double earlier_ms_ = 0;  ///< The latest time that the file had.
  std::string secret_;     ///< Keys the hashes, and is never written down.
  Time origin_ = never;
};

}  // namespace serve::detail
