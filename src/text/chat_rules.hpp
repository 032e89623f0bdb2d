#pragma once
// What sets one chat template apart from another. In all but Llama's a turn is "<|im_start|>ROLE\nBODY<|im_end|>\n".

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <serve/text/chat.hpp>

namespace serve::detail {

enum class ChatDialect {
  chatml,   ///< Every message is a turn under its own role.
  qwen2_5,  ///< Tool results are wrapped and share a user turn.
  qwen3,  ///< As qwen2_5; reasoning is dropped from turns before the last query, and where empty from all but the last.
  qwen3_5,   ///< As qwen3, but empty reasoning stays after the last query, and ill-formed conversations are refused.
  llama3,    ///< Every message is a turn under its own role, between Llama's marks.
  llama3_1,  ///< As llama3, but there is always a system turn, which has a date, and tool results are JSON.
  llama3_2,  ///< As llama3_1, with today's date.
};

inline constexpr std::string_view open_reasoning = "<think>\n";
inline constexpr std::string_view empty_reasoning = "<think>\n\n</think>\n\n";

/// What follows "<|im_start|>assistant\n" in the generation prompt; nothing is set for a mode that is not offered.
struct ThinkingSwitch {
  std::optional<std::string_view> on;
  std::optional<std::string_view> off = "";
  bool on_by_default = false;
};

struct ChatRules {
  ChatDialect dialect = ChatDialect::chatml;
  bool trims = false;                         ///< Whether content loses the white space at its ends.
  std::optional<std::string> default_system;  ///< For a conversation that begins with no system message.
  ThinkingSwitch thinking;
  std::string bos = "<|begin_of_text|>";  ///< Only Llama's templates write it.
  bool always_opens_reply = false;        ///< As Llama 3's first did.

  bool is_llama() const { return dialect >= ChatDialect::llama3; }
};

/// Empty unless the template, layout and default system prompt aside, is one whose rules are known.
std::optional<ChatRules> recognise_template(std::string_view jinja);

/// Throws InputError, with the choices, if no format has this name.
ChatRules rules_named(std::string_view name);

std::string render_chat(const ChatRules& rules, std::span<const ChatMessage> messages, const ChatOptions& options);

/// Stands for a `'` inside a literal, so that every `'` in a canonical template begins or ends one.
inline constexpr char inner_quote = '\x01';

/// One spelling for templates that differ only in layout, read as transformers reads them (trim_blocks and
/// lstrip_blocks). Comments and spare spaces go; literals are unescaped and in single quotes; plain text becomes a
/// literal; neighbouring outputs are joined; `['role']` and `['content']` become `.role` and `.content`. Empty if a tag
/// or literal is left open, or has an escape other than `\n`, `\t`, `\\` and the quotes.
std::optional<std::string> canonical_jinja(std::string_view jinja);

}  // namespace serve::detail
