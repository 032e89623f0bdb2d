#pragma once
// Where a trace's bytes come from: a file, or a publisher.

#include <filesystem>
#include <string>
#include <string_view>

#include <serve/core/progress.hpp>
#include <serve/core/types.hpp>

#include "src/loader/hub/http.hpp"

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

}  // namespace serve::detail::traces
