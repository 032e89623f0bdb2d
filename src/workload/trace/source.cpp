#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <serve/study/traces.hpp>

#include "src/loader/hub/download.hpp"
#include "src/loader/hub/hub.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/entries.hpp"

namespace serve::detail::traces {
namespace {

namespace fs = std::filesystem;

constexpr auto published = std::to_array<PublishedTrace>({
    {"azure-conversation",
     "Azure/AzurePublicDataset/b469a113cedca53ddc3bdea71a143dc4b7d8700c/data/AzureLLMInferenceTrace_conv.csv",
     "2f1e5b666d4e3055fdbba98598ce2ec307767b9064e03e2fa46676dbcc7d0bf8", 719'188},
    {"azure-code",
     "Azure/AzurePublicDataset/b469a113cedca53ddc3bdea71a143dc4b7d8700c/data/AzureLLMInferenceTrace_code.csv",
     "54e9a6d2a4bd06ba1e060304b900abbc74cbea53de96506e60fe5bb4f2277fb6", 320'117},
    {"mooncake-conversation",
     "kvcache-ai/Mooncake/3b5a594133958449a1feaf1c9e0fc1b553e34a28/FAST25-release/traces/conversation_trace.jsonl",
     "b8cbb061a85206d729d91cdc2981f43c9e0d99209dce588d3af5f7934408b9df", 3'029'533},
    {"mooncake-synthetic",
     "kvcache-ai/Mooncake/3b5a594133958449a1feaf1c9e0fc1b553e34a28/FAST25-release/traces/synthetic_trace.jsonl",
     "bd070915a98fc0ed264d7cfef2ce746002eb3076a695ec31ba2674c0111ec131", 1'136'313},
});

}  // namespace

TraceStore TraceStore::from_environment() {
  TraceStore store{.endpoint = variable("SERVE_TRACE_ENDPOINT", "https://raw.githubusercontent.com"),
                   .cache = path_variable("SERVE_CACHE", user_cache_folder() / "servelab") / "traces"};
  store.endpoint.erase(store.endpoint.find_last_not_of('/') + 1);
  return store;
}

const PublishedTrace* find_published(const std::string& source) {
  const auto* trace = std::ranges::find(published, canonical_name(source), &PublishedTrace::name);
  std::error_code ignored;
  return trace == published.end() || fs::is_regular_file(source, ignored) ? nullptr : trace;
}

fs::path fetch_published(const PublishedTrace& trace, const TraceStore& store, const Progress& progress) {
  const Download file{.request = {.url = fmt::format("{}/{}", store.endpoint, trace.path), .patience = store.patience},
                      .destination = store.cache / fs::path(trace.path).filename(),
                      .name = std::string(trace.name),
                      .hash = std::string(trace.sha256),
                      .size = trace.size};
  // Results name a published trace by its checksum, so a copy that has changed must not be replayed under it.
  std::error_code ignored;
  if (fs::exists(file.destination, ignored) && hash_file(file.destination, file.hash_kind) != file.hash) {
    fs::remove(file.destination, ignored);
    if (fs::exists(file.destination, ignored)) {
      throw Error(fmt::format("{}: its checksum is wrong, and it cannot be removed", file.destination.string()));
    }
  }
  try {
    download(file, progress);
  } catch (const NetworkError& error) {
    throw NetworkError(fmt::format("{}; to use {} offline, save {} as {}", error.what(), trace.name, file.request.url,
                                   file.destination.string()));
  }
  return file.destination;
}

fs::path require_trace_file(const std::string& source) {
  std::error_code ignored;
  if (source == "-" || fs::exists(source, ignored)) return source;
  const bool looks_like_name = source.find_first_of("./") == std::string::npos;
  throw InputError(fmt::format("{}: no such file{}", source,
                               looks_like_name ? ", and " + unknown_name("trace", source, published_traces()) : ""));
}

}  // namespace serve::detail::traces

std::vector<std::string> serve::published_traces() {
  std::vector<std::string> names(detail::traces::published.size());
  std::ranges::transform(detail::traces::published, names.begin(), &detail::traces::PublishedTrace::name);
  return names;
}
