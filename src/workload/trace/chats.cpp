// ShareGPT holds text and no lengths. A chat's first answer to a user is the output, and all before it the prompt.
#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <serve/text/tokenizer.hpp>

#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/value.hpp"

namespace serve::detail::traces {
namespace {

constexpr std::size_t bytes_per_token = 4;

std::optional<Tokenizer> load_tokenizer(const std::filesystem::path& path) {
  if (path.empty()) return std::nullopt;
  return Tokenizer::load(path.filename() == "tokenizer.json" ? path.parent_path() : path);
}

/// Null if the message has no text under either key, of which the second is OpenAI's.
const std::string* text_under(const Json& message, const char* key, const char* other_key) {
  const auto value = message.find(message.contains(key) ? key : other_key);
  return value == message.end() ? nullptr : value->get_ptr<const std::string*>();
}

/// The place of the first answer that follows a question; past the end if there is none. A speaker whose name is not
/// known is whoever the chat is waiting for.
std::size_t find_answer(const Json& messages) {
  static const std::set<std::string> users{"human", "user", "prompter"};
  static const std::set<std::string> models{"gpt", "chatgpt", "assistant", "bing", "bard", "model", "function_call"};
  static const std::set<std::string> others{"system", "developer", "tool", "function", "observation"};
  bool was_asked = false;
  for (std::size_t place = 0; place < messages.size(); ++place) {
    const std::string* written = text_under(messages[place], "from", "role");
    const std::string role = written == nullptr ? "" : plain_words(*written);
    if (others.contains(role)) continue;
    if (was_asked && !users.contains(role)) return place;
    was_asked = was_asked || !models.contains(role);
  }
  return messages.size();
}

/// OpenAI's content may be a list of parts. Nothing if one of them is not text.
std::optional<std::string> text_of(const Json& message) {
  if (const std::string* text = text_under(message, "value", "content")) return *text;
  if (!message.contains("content") || !message["content"].is_array()) return std::nullopt;
  std::string text;
  for (const Json& part : message["content"]) {
    const std::string* piece = text_under(part, "text", "text");
    if (piece == nullptr) return std::nullopt;
    text += *piece;
  }
  return text;
}

/// Of the messages from `first` to before `end`.
std::int32_t count_tokens(const Value& chat, const Json& messages, std::size_t first, std::size_t end,
                          const std::optional<Tokenizer>& tokenizer) {
  std::size_t count = 0;
  for (std::size_t place = first; place < end; ++place) {
    const std::optional<std::string> text = text_of(messages[place]);
    if (!text) chat.refuse(fmt::format(R"(has no text under "value" or "content" in message {})", place + 1));
    if (std::cmp_greater(count + text->size(), max_workload_tokens)) chat.refuse("is too long for a request");
    count += tokenizer ? tokenizer->encode(*text).size() : ceil_div(text->size(), bytes_per_token);
  }
  return static_cast<std::int32_t>(count);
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
    const std::size_t answer = find_answer(messages);
    if (answer >= messages.size()) continue;
    const TraceEntry entry{.row = row,
                           .input_length = count_tokens(*chat, messages, 0, answer, tokenizer),
                           .output_length = count_tokens(*chat, messages, answer, answer + 1, tokenizer)};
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
