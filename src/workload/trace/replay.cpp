#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"
#include "src/workload/draws.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {
namespace {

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

RequestMaker::RequestMaker(const Sheet& sheet, TraceFormat format, const WorkloadOptions& options, std::int64_t lap)
    : sheet_(sheet),
      format_(format),
      lap_(lap),
      seed_(lap == 0 ? options.seed : random_bits(stream_of(options.seed, Draw::lap), lap)),
      labeller_(options.overlay, seed_) {}

Arrival RequestMaker::make(const TraceEntry& entry, std::uint64_t rank, const ConversationPlace& place) const {
  // The complement keeps a lone request apart from the conversation that has its number.
  const std::uint64_t client = place.conversation ? ~static_cast<std::uint64_t>(*place.conversation) : rank;
  Arrival arrival{.request = labeller_.request(client, rank, entry.output_length)};
  make_text(entry, rank, arrival.request);
  arrival.request.labels.conversation = place.conversation;
  if (place.conversation && lap_ > 0) {
    arrival.request.labels.conversation = static_cast<std::int64_t>(random_bits(lap_, *place.conversation) >> 1);
  }
  arrival.request.labels.turn = place.turn;
  for (const Sheet::Cell& cell : sheet_.cells_of(entry.row)) {
    take(Value(sheet_, entry.row, cell), arrival);
  }
  arrival.request.tool = arrival.request.labels.attributes.text("tool");
  // In aiperf a turn's own time comes before its delay.
  if (Value::find(sheet_, entry.row, Meaning::time) && !Value::find(sheet_, entry.row, Meaning::after))
    arrival.delay = {};
  return arrival;
}

RequestMaker::Blocks RequestMaker::read_blocks(const TraceEntry& entry) const {
  const auto find = [&](Meaning meaning) { return Value::find(sheet_, entry.row, meaning); };
  const auto size_or = [&](Tokens usual) {
    const std::optional<Value> size = find(Meaning::hash_block_size);
    return size ? size->whole(1, max_workload_tokens) : usual;
  };
  if (const std::optional<Value> list = find(Meaning::hash_ids)) {
    Blocks blocks{list->ids(), size_or(format_ == TraceFormat::bailian ? 16 : 512)};
    const Tokens needed = ceil_div(Tokens{entry.input_length}, blocks.size);
    if (format_ != TraceFormat::bailian && !blocks.ids.empty() && std::ssize(blocks.ids) != needed) {
      list->refuse(
          fmt::format("has {} ids, but {} tokens need {}: one for each {}, and one for any rest; hash_block_size tells "
                      "another size",
                      blocks.ids.size(), entry.input_length, needed, blocks.size));
    }
    return blocks;
  }
  if (const std::optional<Value> list = find(Meaning::block_hash_ids)) return {list->ids(), size_or(16), true};
  const std::optional<Value> input = find(Meaning::input_token_ids);
  if (!input) return {};
  Blocks tokens{input->ids(), 1, true};
  if (!tokens.ids.empty() && std::ssize(tokens.ids) != entry.input_length) {
    input->refuse(fmt::format("has {} ids, but the prompt has {} tokens", tokens.ids.size(), entry.input_length));
  }
  if (const std::optional<Value> output = find(Meaning::output_token_ids); output && !tokens.ids.empty()) {
    std::ranges::copy(output->ids(), std::back_inserter(tokens.ids));
  }
  return tokens;
}

/// Qwen-Bailian hashes each block alone and Mooncake hashes it with all before it. Both come out right, because a
/// prefix cache compares tokens from the start.
void RequestMaker::make_text(const TraceEntry& entry, std::uint64_t rank, Submission& request) const {
  const Blocks blocks = read_blocks(entry);
  Prompt& prompt = request.prompt;
  Prompt& output = request.forced_output;
  const auto append = [&](std::uint64_t seed, Tokens length) {
    const Tokens in_prompt = std::min(length, entry.input_length - prompt.size());
    prompt.append_made_up(seed, in_prompt);
    if (!blocks.cover_output) return;
    output.append_made_up(seed, std::min(length - in_prompt, entry.output_length - output.size()), in_prompt);
  };
  for (const std::int64_t id : blocks.ids) {
    append(random_bits(stream_of(seed_, Draw::block_tokens), id), blocks.size);
  }
  append(random_bits(stream_of(seed_, Draw::prompt_tokens), rank), entry.input_length - prompt.size());
}

void RequestMaker::take(const Value& value, Arrival& arrival) const {
  using Limits = std::numeric_limits<int>;
  Submission& request = arrival.request;
  Labels& labels = request.labels;
  const Meaning meaning = value.column().meaning;
  if (meaning == Meaning::priority) labels.priority = static_cast<int>(value.whole(Limits::min(), Limits::max()));
  if (meaning == Meaning::tenant) labels.tenant = value.text();
  if (meaning == Meaning::length_hint) labels.length_hint = value.whole(0, max_workload_tokens);
  if (meaning == Meaning::slo_ttft) labels.slo.ttft = value.duration();
  if (meaning == Meaning::slo_tpot) labels.slo.tpot = value.duration();
  if (meaning == Meaning::slo_e2el) labels.slo.e2el = value.duration();
  if (meaning == Meaning::cache_salt) request.cache_salt = value.text();
  if (meaning == Meaning::delay) arrival.delay = value.duration();
  if (meaning == Meaning::max_tokens) {
    request.max_tokens = value.whole(1, max_workload_tokens);
    request.limit_is_exact = false;  // A client sent it.
  }
  const bool of_another_format =
      meaning == Meaning::chat_id || meaning == Meaning::messages || meaning == Meaning::total_length;
  const bool sizes_nothing =
      meaning == Meaning::hash_block_size && std::ranges::none_of(sheet_.columns, &Column::is_list_of_ids);
  if (meaning == Meaning::attribute || sizes_nothing || (of_another_format && format_ == TraceFormat::native)) {
    take_attribute(value, labels.attributes);
  }
}

void RequestMaker::take_attribute(const Value& value, Attributes& attributes) const {
  std::string text = value.text();
  if (sheet_.is_table && sheet_.decimal_mark != DecimalMark::unknown) {
    const Readings readings = read_number(text);
    const auto number = sheet_.decimal_mark == DecimalMark::point ? readings.by_point : readings.by_comma;
    if (number && number != parse_number(text)) text = fmt::format("{}", *number);
  }
  // A user's own column also goes by its name as written, which is what their policy is likely to ask for.
  const Column& column = value.column();
  if (column.name != column.plain_name && format_ != TraceFormat::burstgpt) attributes.set(column.name, text);
  attributes.set(column.plain_name, std::move(text));
  if (!column.is_hindsight) return;
  attributes.mark_as_hindsight(column.name);
  attributes.mark_as_hindsight(column.plain_name);
}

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
