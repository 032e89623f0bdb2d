#pragma once

#include <cstdio>
#include <memory>
#include <mutex>
#include <string>

#include <serve/core/submission.hpp>

namespace serve::detail {

/// Writes what a server served in the native format of docs/workloads.md. It keeps lengths, times and which prompts
/// begin alike, and nothing from which a prompt could be recovered or a guess at one be checked. Any thread may call
/// it.
class TraceRecorder {
 public:
  static constexpr Tokens hash_block_size = 16;

  /// It goes on after what an earlier server has recorded there. Throws InputError if the file cannot be written, or
  /// holds anything else.
  explicit TraceRecorder(std::string path);

  /// What is known of a request on its arrival.
  struct Line {
    Tokens prompt_length = 0;
    std::string other_keys;
    bool is_written = false;
  };

  Line describe(const Submission& request) const;
  /// The first call is at time 0, or at the latest time of an earlier trace.
  void arrived(Time time);
  /// Only a line's first call counts. A sequence that got no token is left out, since nothing says how long it would
  /// have been. Each line is written at once, so a kill loses none. A failure ends the recording, and not the server.
  void record(Line& line, Time arrival, Tokens generated);
  /// Throws Error if the recording has failed.
  void finish() const;

 private:
  /// Takes the file for this server alone, and finds where its trace ends. False if it is empty.
  bool take_up_earlier_trace();
  void append(std::string_view line);

  mutable std::mutex mutex_;
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::string failure_;
  double earlier_ms_ = 0;  ///< The latest time that the file had.
  std::string secret_;     ///< Keys the hashes, and is never written down.
  Time origin_ = never;
};

}  // namespace serve::detail
