#pragma once
// What has to be known of every row of a trace before a part of it is chosen.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/core/types.hpp>
#include <serve/study/workloads.hpp>

#include "src/loader/hub/download.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {

struct PublishedTrace {
  std::string_view name;
  std::string_view path;  ///< On GitHub: owner, repository, commit and file.
  std::string_view sha256;
  Bytes size;
};

struct TraceStore {
  std::string endpoint;  ///< With no slash at the end.
  std::filesystem::path cache;
  Patience patience;

  /// From SERVE_TRACE_ENDPOINT, and from SERVE_CACHE, XDG_CACHE_HOME or HOME.
  static TraceStore from_environment();
};

/// Null if `source` names no published trace, or names a file too: the file comes first.
const PublishedTrace* find_published(const std::string& source);

/// The checked copy in the cache, downloaded if need be.
std::filesystem::path fetch_published(const PublishedTrace& trace, const TraceStore& store, const Progress& progress);

/// `source` as a path. Throws InputError if nothing is there, with the nearest name if it looks like one.
std::filesystem::path require_trace_file(const std::string& source);

/// The workload that a trace's text stands for. `name` is what messages call it.
Workload replay_trace(std::string name, std::string text, const WorkloadOptions& options, const Progress& progress);

struct TraceEntry {
  std::uint32_t row = 0;
  std::int32_t after = -1;  ///< The row that it waits for.
  std::int32_t input_length = 0;
  std::int32_t output_length = 0;
  double time = 0;  ///< In seconds, and never before that of the row that it waits for.
};

/// Throws InputError if the names of two formats are mixed.
TraceFormat recognise_format(const Sheet& sheet);

/// The rows that are requests, by time and then in file order. Adds a note to the sheet for those that are not.
std::vector<TraceEntry> read_entries(Sheet& sheet, TraceFormat format, const WorkloadOptions& options);

/// The same for ShareGPT's chats, of which only as many are read as `options` asks for.
std::vector<TraceEntry> read_chats(Sheet& sheet, const WorkloadOptions& options, const Progress& progress);

struct ConversationPlace {
  std::optional<std::int64_t> conversation;
  int turn = 0;
};

/// One for each entry, or none at all if the trace says nothing of conversations and turns.
std::vector<ConversationPlace> read_conversations(const Sheet& sheet, TraceFormat format,
                                                  const std::vector<TraceEntry>& entries);

/// Each row's time in seconds, or nothing if it has none. Numbers are kept as they are. Dates, and all times of the
/// formats whose clock starts at no particular moment, count from the earliest.
std::vector<std::optional<double>> read_times(Sheet& sheet, TraceFormat format, const WorkloadOptions& options);

}  // namespace serve::detail::traces
