// Which of a trace's entries are turns of one conversation, and the turns of a row that holds a whole chat.

#include <algorithm>
#include <filesystem>
#include <set>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include <serve/text/tokenizer.hpp>

#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {
namespace {

std::int64_t require_id(const Value& value) {
  const std::optional<std::int64_t> id = value.as_id();
  if (!id) value.refuse("is not a whole number");
  return *id;
}

/// Qwen-Bailian gives each request its parent. A conversation takes the id of the earliest ancestor that is named.
void follow_parents(const Sheet& sheet, const std::vector<TraceEntry>& entries,
                    std::vector<ConversationPlace>& places) {
  std::unordered_map<std::int64_t, std::int64_t> ancestors;
  for (std::size_t row = 0; row < sheet.rows.size(); ++row) {
    const std::optional<Value> chat = Value::find(sheet, row, Meaning::chat_id);
    const std::optional<Value> parent = Value::find(sheet, row, Meaning::parent_chat_id);
    if (!chat) sheet.refuse(sheet.rows[row].line, "chat_id is missing");
    if (parent && require_id(*parent) != -1) ancestors[require_id(*chat)] = require_id(*parent);
  }

  std::vector<std::int64_t> path;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::optional<Value> chat = Value::find(sheet, entries[i].row, Meaning::chat_id);
    if (!chat) continue;
    std::int64_t root = require_id(*chat);
    for (path.clear(); ancestors.contains(root); root = ancestors[root]) {
      path.push_back(root);
      if (path.size() > ancestors.size()) chat->refuse("has parents that go round in a circle");
    }
    for (const std::int64_t descendant : path) {
      ancestors[descendant] = root;  // so that no chain is walked twice
    }
    places[i].conversation = root;
  }
}

/// Ids that are all numbers are kept. Otherwise they are numbered from 0, in the order in which they begin.
void name_conversations(const Sheet& sheet, const std::vector<TraceEntry>& entries,
                        std::vector<ConversationPlace>& places) {
  const auto name_of = [&](const TraceEntry& entry) { return Value::find(sheet, entry.row, Meaning::conversation); };
  const bool are_numbers = std::ranges::all_of(entries, [&](const TraceEntry& entry) {
    const std::optional<Value> name = name_of(entry);
    return !name || name->as_id();
  });
  std::unordered_map<std::string_view, std::int64_t> numbers;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::optional<Value> name = name_of(entries[i]);
    if (!name) continue;
    places[i].conversation =
        are_numbers ? name->as_id() : numbers.try_emplace(name->written(), numbers.size()).first->second;
  }
}

}  // namespace

std::vector<ConversationPlace> read_conversations(const Sheet& sheet, TraceFormat format,
                                                  const std::vector<TraceEntry>& entries) {
  const bool is_bailian = format == TraceFormat::bailian;
  if (!is_bailian && sheet.column_for(Meaning::conversation) == nullptr && sheet.column_for(Meaning::turn) == nullptr) {
    return {};
  }
  std::vector<ConversationPlace> places(entries.size());
  (is_bailian ? follow_parents : name_conversations)(sheet, entries, places);

  const int first_turn = is_bailian ? 1 : 0;
  std::unordered_map<std::int64_t, int> next_turns;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    ConversationPlace& place = places[i];
    const std::optional<Value> stated = Value::find(sheet, entries[i].row, Meaning::turn);
    if (stated) place.turn = static_cast<int>(stated->whole(first_turn, max_trace_rows)) - first_turn;
    if (!place.conversation) continue;
    int& next_turn = next_turns[*place.conversation];
    if (!stated) place.turn = next_turn;
    next_turn = place.turn + 1;
  }
  return places;
}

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

/// ShareGPT holds text and no lengths. A chat's first answer to a user is the output, and all before it the prompt.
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
