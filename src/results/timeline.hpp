#pragma once
// A run in the Trace Event format, which Perfetto opens: steps, counters, and each request's waits and work.

#include <filesystem>
#include <optional>
#include <string_view>
#include <unordered_map>

#include <serve/engine/result.hpp>

#include "src/support/files.hpp"

namespace serve::detail {

/// Written as the run goes, so its memory does not grow with the run's length.
class Timeline {
 public:
  explicit Timeline(const std::filesystem::path& path);

  void record(const StepReport& report);
  void finish(const Result& result);

 private:
  struct Phase {
    std::string_view name;
    Time since;
  };
  struct Story {
    std::vector<Phase> phases;  ///< From its first admission on.
    bool decoding = false;
  };

  void write_step(const StepReport& report);
  void write_levels(const Snapshot& levels);
  void write_request(const Outcome& outcome);
  void write_counter(std::string_view quoted_name, Time time, std::string_view values);

  OutputFile file_;
  std::unordered_map<RequestId, Story> stories_;
  /// What the last step left. It is written only if no step follows at once.
  std::optional<Snapshot> left_;
};

}  // namespace serve::detail
