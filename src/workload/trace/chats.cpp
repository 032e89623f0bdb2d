// ShareGPT holds text and no lengths. As in vLLM, a chat's first message is the prompt and its second the output.
#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include <serve/text/tokenizer.hpp>

#include "src/core/json.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/value.hpp"

namespace serve::detail::traces {
namespace {

constexpr std::size_t bytes_per_token = 4;

std::optional<Tokenizer> load_tokenizer(const std::filesystem::path& path) {
  if (path.empty()) return std::nullopt;
  return Tokenizer::load(path.filename() == "tokenizer.json" ? path.parent_path() : path);
}

/// 0 if the chat has no such message.
std::int32_t count_tokens(const Value& chat, const Json& messages, std::size_t place,
                          const std::optional<Tokenizer>& tokenizer) {
  if (place >= messages.size()) return 0;
  const auto value = messages[place].find("value");
  if (value == messages[place].end() || !value->is_string()) {
    chat.refuse(fmt::format("has no text under \"value\" in message {}", place + 1));
  }
  const auto& text = value->get_ref<const std::string&>();
  if (std::ssize(text) > max_workload_tokens) chat.refuse(fmt::format("has a message of {} bytes", text.size()));
  return static_cast<std::int32_t>(tokenizer ? tokenizer->encode(text).size() : ceil_div(text.size(), bytes_per_token));
}

}  // namespace

std::vector<TraceEntry> read_chats(Sheet& sheet, const WorkloadOptions& options, const Progress& progress) {
  const std::optional<Tokenizer> tokenizer = load_tokenizer(options.trace.tokenizer);
  const std::int64_t wanted = std::min(options.num_prompts.value_or(max_trace_rows), std::ssize(sheet.rows));
  std::vector<TraceEntry> entries;
  std::uint32_t row = 0;
  for (; row < sheet.rows.size() && std::ssize(entries) < wanted; ++row) {
    if (progress && tokenizer) progress("counting tokens", std::ssize(entries), wanted);
    const std::optional<Value> chat = Value::find(sheet, row, Meaning::messages);
    if (!chat) continue;
    const Json messages = Json::parse(chat->written(), nullptr, false);
    if (!messages.is_array()) chat->refuse("is not a list of messages");
    const TraceEntry entry{.row = row,
                           .input_length = count_tokens(*chat, messages, 0, tokenizer),
                           .output_length = count_tokens(*chat, messages, 1, tokenizer)};
    if (entry.input_length > 0 && entry.output_length > 0) entries.push_back(entry);
  }
  if (progress && tokenizer) progress("counting tokens", wanted, wanted);

  if (row > entries.size()) {
    sheet.notes.push_back(fmt::format("{}: dropped {} of {} chats, which lack a prompt or an answer", sheet.name,
                                      row - entries.size(), row));
  }
  if (!tokenizer) {
    sheet.notes.push_back(fmt::format("{}: lengths are estimates, at {} bytes a token; --trace-tokenizer counts them",
                                      sheet.name, bytes_per_token));
  }
  return entries;
}

}  // namespace serve::detail::traces
