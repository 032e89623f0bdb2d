#include "src/workload/trace/replay.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/workload/draws.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/requests.hpp"

namespace serve::detail::traces {
namespace {

using Entries = std::span<const TraceEntry>;

void check_options_fit(const Sheet& sheet, TraceFormat format, const TraceOptions& trace) {
  const bool has_times = format != TraceFormat::sharegpt && sheet.column_for(Meaning::time) != nullptr;
  if (!has_times && (trace.start > 0 || trace.end || trace.time_scale != 1)) {
    throw InputError(sheet.name + ": the trace has no times for --trace-start, --trace-end or --time-scale to act on");
  }
  if (!has_times && !trace.time_unit.empty()) {
    throw InputError(sheet.name + ": the trace has no times for --trace-time-unit to act on");
  }
  // Scaling all of a trace's times alike makes sense whether it has delays or not.
  if (trace.delay_scale != 1 && trace.delay_scale != trace.time_scale && sheet.column_for(Meaning::delay) == nullptr) {
    throw InputError(sheet.name + ": the trace has no delays for --delay-scale to act on");
  }
  if (!trace.tokenizer.empty() && format != TraceFormat::sharegpt) {
    throw InputError(sheet.name + ": the trace has no text for --trace-tokenizer to count");
  }
}

/// The window, and of that the first `num_prompts`.
Entries choose(Sheet& sheet, Entries entries, const WorkloadOptions& options) {
  if (entries.empty()) throw InputError(sheet.name + ": no row of the trace is a request that was answered");
  const auto first_from = [&](double time) { return std::ranges::lower_bound(entries, time, {}, &TraceEntry::time); };
  Entries chosen(first_from(options.trace.start), options.trace.end ? first_from(*options.trace.end) : entries.end());
  if (chosen.empty()) {
    throw InputError(fmt::format("{}: no request lies in the window; the trace runs from {:g} s to {:g} s", sheet.name,
                                 entries.front().time, entries.back().time));
  }
  const std::int64_t wanted = options.num_prompts.value_or(std::ssize(chosen));
  if (wanted > std::ssize(chosen) && !options.trace.repeat) {
    sheet.notes.push_back(
        fmt::format("{}: --num-prompts is {}, but there are only {} requests", sheet.name, wanted, chosen.size()));
  }
  chosen = chosen.first(std::min(wanted, std::ssize(chosen)));
  if (std::ssize(chosen) > max_workload_requests) {
    throw InputError(fmt::format("{}: {} requests, and the limit is {}; take a part with --trace-end or --num-prompts",
                                 sheet.name, chosen.size(), max_workload_requests));
  }
  return chosen;
}

/// For each row its request's id, or -1 if it is not chosen.
std::vector<std::int32_t> number_in_file_order(Entries chosen, std::size_t rows) {
  std::vector<std::int32_t> ids(rows, -1);
  for (const TraceEntry& entry : chosen) {
    ids[entry.row] = 0;
  }
  std::int32_t next = 0;
  for (std::int32_t& id : ids) {
    if (id == 0) id = next++;
  }
  return ids;
}

/// Requests that wait for no other get new times, in the order of their old ones, which is that of `by_time`.
void retime(Workload& workload, const std::vector<std::int64_t>& by_time, const WorkloadOptions& options) {
  std::vector<Arrival>& arrivals = workload.arrivals;
  const auto unlinked = std::ranges::count_if(arrivals, [](const Arrival& arrival) { return !arrival.after; });
  const std::vector<Duration> times = draw_arrival_times(options, unlinked);
  auto time = times.begin();
  for (const std::int64_t id : by_time) {
    Arrival& arrival = arrivals[id];
    arrival.at = arrival.after ? arrivals[*arrival.after].at : *time++;
  }
}

/// In the trace's own seconds. A lap's first request follows the last one's last after the mean gap.
double length_of_lap(Entries window) {
  const auto gaps = static_cast<double>(window.size() - 1);
  return gaps == 0 ? 0 : (window.back().time - window.front().time) * (gaps + 1) / gaps;
}

}  // namespace

Workload replay_trace(std::string name, std::string text, const WorkloadOptions& options, const Progress& progress) {
  Sheet sheet = read_sheet(std::move(name), std::move(text), options.trace.columns, progress);
  const TraceFormat format = recognise_format(sheet);
  const std::vector<TraceEntry> entries =
      format == TraceFormat::sharegpt ? read_chats(sheet, options, progress) : read_entries(sheet, format, options);
  check_options_fit(sheet, format, options.trace);
  const std::vector<ConversationPlace> places = read_conversations(sheet, format, entries);
  const Entries chosen = choose(sheet, entries, options);
  const std::int64_t size = std::ssize(chosen);
  const std::int64_t total = options.trace.repeat ? options.num_prompts.value_or(size) : size;

  const double origin = std::max(options.trace.start, options.trace.skip_idle_start ? entries.front().time : 0);

  Workload workload;
  workload.arrivals.resize(total);
  std::vector<std::int64_t> by_time;
  for (std::int64_t lap = 0; lap * size < total; ++lap) {
    const Entries played = chosen.first(std::min(size, total - lap * size));
    const std::vector<std::int32_t> ids = number_in_file_order(played, sheet.rows.size());
    const RequestMaker maker(sheet, format, options, lap);
    const double start = origin - static_cast<double>(lap) * length_of_lap(chosen);
    for (const TraceEntry& entry : played) {
      const std::size_t rank = &entry - entries.data();
      Arrival& arrival = workload.arrivals[by_time.emplace_back(lap * size + ids[entry.row])];
      arrival = maker.make(entry, rank, places.empty() ? ConversationPlace{} : places[rank]);
      arrival.at = Duration{(entry.time - start) * options.trace.time_scale};
      if (entry.after >= 0 && ids[entry.after] >= 0) arrival.after = lap * size + ids[entry.after];
      arrival.delay *= arrival.after ? options.trace.delay_scale : 0;
    }
  }
  if (options.request_rate) retime(workload, by_time, options);
  workload.notes = std::move(sheet.notes);
  return workload;
}

}  // namespace serve::detail::traces
