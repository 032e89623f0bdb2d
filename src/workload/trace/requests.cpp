#include "src/workload/trace/requests.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "src/support/words.hpp"

namespace serve::detail::traces {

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

}  // namespace serve::detail::traces
