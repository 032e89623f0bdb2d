#include <algorithm>
#include <ctime>
#include <utility>
#include <vector>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unicode/uchar.h>

#include <serve/core/error.hpp>
#include <serve/text/chat.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "src/text/chat_rules.hpp"
#include "src/text/unicode.hpp"

namespace serve {
namespace detail {
namespace {

constexpr Bytes max_template_size = 1 << 20;
constexpr Bytes max_config_size = 128 << 20;

bool is_python_space(char32_t code_point) {
  return (code_point >= 0x1c && code_point <= 0x1f) || u_isUWhiteSpace(static_cast<UChar32>(code_point)) != 0;
}

/// Jinja's `trim`, which is Python's `strip`.
std::string_view strip_spaces(std::string_view text) {
  std::size_t begin = text.size();
  std::size_t end = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Utf8Step step = next_character(text.substr(at));
    if (!is_python_space(step.code_point)) {
      begin = std::min(begin, at);
      end = at + step.length;
    }
    at += step.length;
  }
  return end == 0 ? "" : text.substr(begin, end - begin);
}

std::string_view strip_first_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string_view strip_newlines(std::string_view text) {
  return strip_first_newlines(text.substr(0, text.find_last_not_of('\n') + 1));
}

std::string_view after_last(std::string_view text, std::string_view mark) {
  const std::size_t at = text.rfind(mark);
  return at == std::string_view::npos ? text : text.substr(at + mark.size());
}

/// A message with its role checked and, in the dialects that do so, its content trimmed and its reasoning set apart.
struct Turn {
  std::string_view role;
  std::string_view content;
  std::string_view reasoning;
};

bool keeps_reasoning(const ChatRules& rules) {
  return rules.dialect == ChatDialect::qwen3 || rules.dialect == ChatDialect::qwen3_5;
}

Turn to_turn(const ChatRules& rules, const ChatMessage& message, std::size_t index) {
  static const std::vector<std::string> roles{"system", "developer", "user", "assistant", "tool"};
  if (std::ranges::count(roles, message.role) == 0) {
    throw InputError(fmt::format("message {}: {}", index + 1, unknown_name("role", message.role.substr(0, 40), roles)));
  }
  Turn turn{.role = message.role == "developer" ? roles.front() : message.role,
            .content = rules.trims ? strip_spaces(message.content) : message.content};
  if (turn.role != "assistant" || !keeps_reasoning(rules)) return turn;

  if (message.reasoning) {
    turn.reasoning = *message.reasoning;
  } else if (const std::size_t end = turn.content.find("</think>"); end != std::string_view::npos) {
    turn.reasoning = strip_newlines(after_last(turn.content.substr(0, end), "<think>"));
    turn.content = strip_first_newlines(after_last(turn.content, "</think>"));
  }
  return turn;
}

/// The last user turn that is not a tool's result passed on by the client; `npos` if there is none.
std::size_t last_query(std::span<const Turn> turns) {
  for (std::size_t i = turns.size(); i-- > 0;) {
    const std::string_view content = turns[i].content;
    const bool is_result = content.starts_with("<tool_response>") && content.ends_with("</tool_response>");
    if (turns[i].role == "user" && !is_result) return i;
  }
  return std::string_view::npos;
}

void check_for_qwen3_5(std::span<const Turn> turns) {
  if (last_query(turns) == std::string_view::npos)
    throw InputError("the conversation has no user message, and this model needs one");
  for (std::size_t i = 1; i < turns.size(); ++i) {
    if (turns[i].role == "system") throw InputError(fmt::format("message {}: a system message must be first", i + 1));
  }
}

std::string whole_turn(std::string_view role, std::string_view body) {
  return fmt::format("<|im_start|>{}\n{}<|im_end|>\n", role, body);
}

std::string tool_result(const ChatRules& rules, std::span<const Turn> turns, std::size_t i) {
  // Qwen3.5's template opens no turn for a result that comes first of all.
  const bool opens = i == 0 ? rules.dialect != ChatDialect::qwen3_5 : turns[i - 1].role != "tool";
  const bool closes = i + 1 == turns.size() || turns[i + 1].role != "tool";
  return fmt::format("{}\n<tool_response>\n{}\n</tool_response>{}", opens ? "<|im_start|>user" : "", turns[i].content,
                     closes ? "<|im_end|>\n" : "");
}

/// The body of an assistant's turn that comes after the last query.
std::string recent_reply(const ChatRules& rules, const Turn& turn, bool is_last) {
  const auto with_reasoning = [](std::string_view reasoning, std::string_view content) {
    return fmt::format("<think>\n{}\n</think>\n\n{}", reasoning, content);
  };
  if (rules.dialect == ChatDialect::qwen3_5) return with_reasoning(strip_spaces(turn.reasoning), turn.content);
  if (turn.reasoning.empty() && !is_last) return std::string(turn.content);
  return with_reasoning(strip_newlines(turn.reasoning), strip_first_newlines(turn.content));
}

std::string_view reply_opening(const ChatRules& rules, const ChatOptions& options) {
  const bool thinking = options.thinking.value_or(rules.thinking.on_by_default);
  if (const auto opening = thinking ? rules.thinking.on : rules.thinking.off) return *opening;
  throw InputError(fmt::format("this model's chat template cannot turn thinking {}", thinking ? "on" : "off"));
}

std::string llama_turn(std::string_view role, std::string_view body) {
  return fmt::format("<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>", role, body);
}

std::string render_llama(const ChatRules& rules, std::span<const ChatMessage> messages, std::span<const Turn> turns,
                         const ChatOptions& options) {
  const bool is_dated = rules.dialect != ChatDialect::llama3;
  const bool takes_system = is_dated && turns.front().role == "system";
  std::string text = rules.bos;
  if (is_dated) {
    const std::time_t now = std::time(nullptr);
    std::tm today{};
    const std::string date =
        rules.dialect == ChatDialect::llama3_1 ? "26 Jul 2024" : fmt::format("{:%d %b %Y}", *localtime_r(&now, &today));
    text += llama_turn("system", fmt::format("Cutting Knowledge Date: December 2023\nToday Date: {}\n\n{}", date,
                                             takes_system ? turns.front().content : ""));
  }
  for (std::size_t i = takes_system ? 1 : 0; i < turns.size(); ++i) {
    text += is_dated && turns[i].role == "tool" ? llama_turn("ipython", json_text(Json(messages[i].content)))
                                                : llama_turn(turns[i].role, turns[i].content);
  }
  if (!options.add_generation_prompt && !rules.always_opens_reply) return text;
  return text.append("<|start_header_id|>assistant<|end_header_id|>\n\n").append(reply_opening(rules, options));
}

/// tokenizer_config.json has one template, or a list of named ones.
std::optional<std::string> template_in_config(const std::filesystem::path& path) {
  const Json config = read_json(path, max_config_size);
  if (!config.contains("chat_template")) return std::nullopt;
  const Json& templates = config["chat_template"];
  if (templates.is_string()) return templates.get<std::string>();
  for (const Json& named : templates) {
    const bool is_default = named.contains("name") && named["name"] == "default" && named.contains("template");
    if (is_default && named["template"].is_string()) return named["template"].get<std::string>();
  }
  return std::nullopt;
}

/// With the file that has it.
std::optional<std::pair<std::filesystem::path, std::string>> find_template(const std::filesystem::path& folder) {
  std::filesystem::path path = folder / "chat_template.jinja";
  if (std::filesystem::exists(path)) return std::pair(path, read_text(path, max_template_size));
  path.replace_filename("tokenizer_config.json");
  const std::optional<std::string> jinja = std::filesystem::exists(path) ? template_in_config(path) : std::nullopt;
  return jinja ? std::optional(std::pair(path, *jinja)) : std::nullopt;
}

void read_bos(const std::filesystem::path& config_file, ChatRules& rules) {
  if (!std::filesystem::exists(config_file)) return;
  const Json config = read_json(config_file, max_config_size);
  for (const char* place : {"/bos_token", "/bos_token/content"}) {
    const Json::json_pointer token(place);
    if (config.contains(token) && config.at(token).is_string()) rules.bos = config.at(token);
  }
}

}  // namespace

std::string render_chat(const ChatRules& rules, std::span<const ChatMessage> messages, const ChatOptions& options) {
  if (messages.empty()) throw InputError("the conversation has no messages");
  std::vector<Turn> turns;
  for (const ChatMessage& message : messages) {
    turns.push_back(to_turn(rules, message, turns.size()));
  }
  if (rules.is_llama()) return render_llama(rules, messages, turns, options);
  if (rules.dialect == ChatDialect::qwen3_5) check_for_qwen3_5(turns);

  std::string text;
  if (rules.default_system && turns.front().role != "system") text = whole_turn("system", *rules.default_system);
  const std::size_t query = last_query(turns);
  for (std::size_t i = 0; i < turns.size(); ++i) {
    const Turn& turn = turns[i];
    if (turn.role == "tool" && rules.dialect != ChatDialect::chatml) {
      text += tool_result(rules, turns, i);
    } else if (turn.role == "assistant" && keeps_reasoning(rules) && i > query) {
      text += whole_turn(turn.role, recent_reply(rules, turn, i + 1 == turns.size()));
    } else {
      text += whole_turn(turn.role, turn.content);
    }
  }
  if (options.add_generation_prompt) text.append("<|im_start|>assistant\n").append(reply_opening(rules, options));
  return text;
}

}  // namespace detail

ChatFormat::ChatFormat(std::shared_ptr<const detail::ChatRules> rules) : rules_(std::move(rules)) {}

ChatFormat ChatFormat::load(const std::filesystem::path& folder) {
  const auto found = detail::find_template(folder);
  if (!found) {
    throw InputError(fmt::format("{}: no chat template in chat_template.jinja or tokenizer_config.json; {}",
                                 folder.string(), "name a --chat-format, or give the prompt as plain text"));
  }
  std::optional<detail::ChatRules> rules = detail::recognise_template(found->second);
  if (!rules) {
    throw InputError(fmt::format("{}: the chat template is not plain ChatML, nor one of Qwen2.5 to 3.6 or Llama 3; {}",
                                 found->first.string(), "name the nearest with --chat-format, or apply it yourself"));
  }
  if (rules->is_llama()) detail::read_bos(folder / "tokenizer_config.json", *rules);
  return ChatFormat(std::make_shared<const detail::ChatRules>(std::move(*rules)));
}

ChatFormat ChatFormat::named(std::string_view name) {
  return ChatFormat(std::make_shared<const detail::ChatRules>(detail::rules_named(name)));
}

bool ChatFormat::has_template(const std::filesystem::path& folder) { return detail::find_template(folder).has_value(); }

bool ChatFormat::can_think() const { return rules_->thinking.on.has_value(); }

std::string ChatFormat::render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  return detail::render_chat(*rules_, messages, options);
}

std::string ChatFormat::join(std::span<const std::string> parts) const {
  return fmt::format("{}", fmt::join(parts, rules_->dialect == detail::ChatDialect::qwen3_5 ? "" : "\n"));
}

bool ChatFormat::opens_reasoning(const ChatOptions& options) const {
  return options.add_generation_prompt && detail::reply_opening(*rules_, options) == detail::open_reasoning;
}

}  // namespace serve
