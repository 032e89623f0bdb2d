#pragma once

#include <cstdint>

#include "src/workload/draws.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/value.hpp"

namespace serve::detail::traces {

/// Turns the chosen rows of a trace into requests: the overlay first, and over it what the row states.
class RequestMaker {
 public:
  /// Each `lap` through a trace, from 0, has tokens, drawn labels and conversations of its own.
  RequestMaker(const Sheet& sheet, TraceFormat format, const WorkloadOptions& options, std::int64_t lap);

  /// `rank` is the entry's place by time in the whole trace. Seeding from it gives a request the same tokens and
  /// labels in any window and in any order of rows. The arrival has its delay, but no time yet and no link.
  Arrival make(const TraceEntry& entry, std::uint64_t rank, const ConversationPlace& place) const;

 private:
  /// Equal ids stand for equal tokens.
  struct Blocks {
    std::vector<std::int64_t> ids;
    Tokens size = 0;
    bool cover_output = false;  ///< They go on past the prompt, so a later turn can reuse what this one generates.
  };

  Blocks read_blocks(const TraceEntry& entry) const;
  void make_text(const TraceEntry& entry, std::uint64_t rank, Submission& request) const;
  void take(const Value& value, Arrival& arrival) const;
  void take_attribute(const Value& value, Attributes& attributes) const;

  const Sheet& sheet_;
  TraceFormat format_;
  std::int64_t lap_;
  std::uint64_t seed_;
  Labeller labeller_;
};

}  // namespace serve::detail::traces
