#include "src/workload/trace/entries.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {
namespace {

const char* usual_name(TraceFormat format, Meaning meaning) {
  const bool input = meaning == Meaning::input_length;
  if (meaning == Meaning::time) return format == TraceFormat::vidur ? "arrived_at" : "timestamp";
  if (format == TraceFormat::azure) return input ? "ContextTokens" : "GeneratedTokens";
  if (format == TraceFormat::burstgpt) return input ? "Request tokens" : "Response tokens";
  if (format == TraceFormat::vidur) return input ? "num_prefill_tokens" : "num_decode_tokens";
  return input ? "input_length" : "output_length";
}

[[noreturn]] void refuse_missing(const Sheet& sheet, std::size_t row, TraceFormat format, Meaning meaning) {
  const char* const name = usual_name(format, meaning);
  if (std::ranges::count(sheet.columns, "sub_requests", &Column::name) > 0) {
    sheet.refuse(sheet.rows[row].line, "LLMServingSim's sub_requests are not read; give each a row, linked by `after`");
  }
  if (sheet.column_for(meaning) != nullptr) sheet.refuse(sheet.rows[row].line, fmt::format("{} is missing", name));
  sheet.refuse(
      sheet.is_table ? sheet.first_line : sheet.rows[row].line,
      fmt::format("there is no {} {}{}", sheet.is_table ? "column" : "key", name,
                  meaning == Meaning::time
                      ? "; --trace-columns tells another name, and --request-rate replays a trace that has no times"
                      : "; --trace-columns tells another name"));
}

/// Logs of real services record a failed request as one with no tokens. In a file that someone made, it is a mistake.
bool records_failures(const Sheet& sheet, TraceFormat format) {
  return !sheet.own_names.empty() || format == TraceFormat::azure || format == TraceFormat::burstgpt ||
         format == TraceFormat::bailian;
}

std::int32_t read_length(const Sheet& sheet, std::size_t row, TraceFormat format, Meaning meaning) {
  const std::optional<Value> length = Value::find(sheet, row, meaning);
  if (!length) refuse_missing(sheet, row, format, meaning);
  return static_cast<std::int32_t>(length->whole(records_failures(sheet, format) ? 0 : 1, max_workload_tokens));
}

/// The row of each session's latest turn, by the session's name.
using LastTurns = std::unordered_map<std::string_view, std::int32_t>;

/// As in aiperf, a turn that has a delay, or no time where others have, follows its session's last.
std::int32_t follow_session(const Sheet& sheet, std::size_t row, LastTurns& last_turns) {
  const std::optional<Value> delay = Value::find(sheet, row, Meaning::delay);
  const bool is_delayed = delay && delay->duration() > Duration{};
  const std::optional<Value> session = Value::find(sheet, row, Meaning::conversation);
  if (!session) {
    if (is_delayed && !Value::find(sheet, row, Meaning::after)) {
      delay->refuse("needs `after` or `session_id`, to tell whose end it counts from");
    }
    return -1;
  }
  const std::int32_t last = std::exchange(last_turns.try_emplace(session->written(), -1).first->second, row);
  if (Value::find(sheet, row, Meaning::time)) return is_delayed ? last : -1;
  return sheet.column_for(Meaning::time) != nullptr || sheet.column_for(Meaning::delay) != nullptr ? last : -1;
}

std::int32_t read_after(const Sheet& sheet, std::size_t row, LastTurns& last_turns) {
  const std::int32_t in_session = follow_session(sheet, row, last_turns);
  const std::optional<Value> after = Value::find(sheet, row, Meaning::after);
  if (!after) return in_session;
  const std::int64_t earlier = after->whole(0, max_trace_rows);
  if (earlier >= static_cast<std::int64_t>(row)) {
    after->refuse(fmt::format("is not an earlier request: they count from 0 in file order, and this is {}", row));
  }
  return static_cast<std::int32_t>(earlier);
}

void drop_failures(Sheet& sheet, std::vector<TraceEntry>& entries) {
  const auto failed = [](const TraceEntry& entry) { return entry.input_length == 0 || entry.output_length == 0; };
  const auto first = std::ranges::find_if(entries, failed);
  if (first == entries.end()) return;
  const std::uint32_t line = sheet.rows[first->row].line;
  const std::size_t count = std::erase_if(entries, failed);
  sheet.notes.push_back(fmt::format("{}: dropped {} of {} requests, which failed (0 tokens), the first on line {}",
                                    sheet.name, count, sheet.rows.size(), line));
}

}  // namespace

TraceFormat recognise_format(const Sheet& sheet) {
  const Column* telling = nullptr;
  const bool has_lengths = std::ranges::any_of(sheet.columns, &Column::is_length);
  for (const Column& column : sheet.columns) {
    if (!column.format || (column.format == TraceFormat::sharegpt && has_lengths)) continue;
    if (telling != nullptr && telling->format != column.format) {
      sheet.refuse(sheet.first_line, fmt::format("{} and {} belong to different formats, whose times differ",
                                                 excerpt(telling->name), excerpt(column.name)));
    }
    telling = &column;
  }
  return telling == nullptr ? TraceFormat::native : telling->format.value_or(TraceFormat::native);
}

std::vector<TraceEntry> read_entries(Sheet& sheet, TraceFormat format, const WorkloadOptions& options) {
  const bool needs_times = !options.request_rate || sheet.column_for(Meaning::time) != nullptr;
  const std::vector<std::optional<double>> times = read_times(sheet, format, options);
  LastTurns last_turns;
  std::vector<TraceEntry> entries(sheet.rows.size());
  for (std::uint32_t row = 0; row < entries.size(); ++row) {
    TraceEntry& entry = entries[row];
    entry = {.row = row,
             .after = read_after(sheet, row, last_turns),
             .input_length = read_length(sheet, row, format, Meaning::input_length),
             .output_length = read_length(sheet, row, format, Meaning::output_length),
             .time = times[row].value_or(0)};
    if (entry.after >= 0) {
      entry.time = std::max(entry.time, entries[entry.after].time);
    } else if (needs_times && !times[row]) {
      refuse_missing(sheet, row, format, Meaning::time);
    }
  }
  drop_failures(sheet, entries);
  if (!std::ranges::is_sorted(entries, {}, &TraceEntry::time)) std::ranges::stable_sort(entries, {}, &TraceEntry::time);
  return entries;
}

}  // namespace serve::detail::traces
