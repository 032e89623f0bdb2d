#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/study/workloads.hpp>

#include "src/loader/checksum.hpp"
#include "src/support/files.hpp"
#include "src/workload/draws.hpp"
#include "src/workload/flags.hpp"
#include "src/workload/synthetic.hpp"
#include "src/workload/trace/replay.hpp"
#include "src/workload/trace/sheet.hpp"
#include "src/workload/trace/source.hpp"

namespace serve {
namespace {

namespace traces = detail::traces;

Workload load_trace(const WorkloadOptions& options, const Progress& progress) {
  const std::string& source = options.trace.source;
  const traces::PublishedTrace* published = traces::find_published(source);
  const std::filesystem::path file =
      published == nullptr ? traces::require_trace_file(source)
                           : traces::fetch_published(*published, traces::TraceStore::from_environment(), progress);
  const std::string name = source == "-" ? "standard input" : source;
  return traces::replay_trace(name, detail::read_text(file, traces::max_trace_size, traces::RowCounter(name)), options,
                              progress);
}

/// Injected requests are numbered after the background's, so that adding them renumbers nothing.
void inject(Workload& workload, const WorkloadOptions& options) {
  if (options.injections.empty()) return;
  std::int64_t total = std::ssize(workload.arrivals);
  for (const Injection& injection : options.injections) {
    total += injection.count;
  }
  if (total > max_workload_requests) {
    throw InputError(fmt::format("--inject makes {} requests in all; the limit is {}", total, max_workload_requests));
  }
  for (Arrival& arrival : workload.arrivals) {
    Attributes& attributes = arrival.request.labels.attributes;
    if (!attributes.has("group")) attributes.set("group", "background");
  }

  const std::uint64_t seed = detail::stream_of(options.seed, detail::Draw::injected_tokens);
  const detail::Labeller labeller(options.overlay, seed);
  std::uint64_t number = 0;
  for (const Injection& injection : options.injections) {
    const Tokens input = injection.input_len.value_or(options.input_len);
    if (input == 0) throw InputError("--inject needs an input-len of its own when --input-len is 0");
    for (std::int64_t i = 0; i < injection.count; ++i, ++number) {
      Submission request = labeller.request(number, 0, injection.output_len.value_or(options.output_len));
      request.prompt = Prompt::made_up(random_bits(scramble(seed), number), input);
      request.labels.attributes.set("group", injection.group);
      workload.add(std::move(request), injection.at);
    }
  }
}

Tokens true_length(const Arrival& arrival) { return arrival.request.output_length.value_or(0); }

/// One limit for all tells a policy nothing about any one output, and the longest cuts none.
void share_limit(Workload& workload) {
  const Tokens longest = true_length(*std::ranges::max_element(workload.arrivals, {}, true_length));
  for (Arrival& arrival : workload.arrivals) {
    if (arrival.request.max_tokens == detail::shared_limit) arrival.request.max_tokens = longest;
  }
}

/// What the requests tell of their lengths, be it by the options or by a trace's own columns.
void judge_predictions(Workload& workload, const Overlay& overlay) {
  std::set<Tokens> limits;  // Of those that have no hint.
  bool all_exact = true;
  bool lengths_differ = false;
  for (const Arrival& arrival : workload.arrivals) {
    const Submission& request = arrival.request;
    if (!request.labels.length_hint && !request.limit_is_exact) limits.insert(request.max_tokens);
    all_exact = all_exact && request.labels.length_hint == true_length(arrival);
    lengths_differ = lengths_differ || true_length(arrival) != true_length(workload.arrivals.front());
  }
  workload.lacks_predictions = limits.size() == 1;
  workload.hints_are_exact = overlay.length_hints == 0 || (all_exact && lengths_differ && !overlay.length_hints);
}

}  // namespace

Workload make_workload(const WorkloadOptions& options, const Progress& progress) {
  detail::check_workload_options(options);
  Workload workload =
      options.trace.source.empty() ? detail::make_synthetic(options, progress) : load_trace(options, progress);
  inject(workload, options);
  share_limit(workload);
  judge_predictions(workload, options.overlay);
  workload.must_fit = options.trace.source.empty();
  workload.max_concurrency = options.max_concurrency;
  return workload;
}

std::string trace_digest(const WorkloadOptions& options) {
  const std::string& source = options.trace.source;
  if (source.empty() || source == "-") return {};
  if (const traces::PublishedTrace* published = traces::find_published(source)) return std::string(published->sha256);
  const std::filesystem::path file = traces::require_trace_file(source);
  return std::filesystem::is_regular_file(file) ? detail::hash_file(file, detail::HashKind::sha256) : "";
}

}  // namespace serve
