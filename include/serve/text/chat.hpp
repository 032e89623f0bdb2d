#pragma once
// A conversation as the text that a chat model was trained on.

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace serve {

namespace detail {
struct ChatRules;
}

struct ChatMessage {
  std::string role;  ///< "system" (or "developer"), "user", "assistant" or "tool".
  /// Not escaped: text that spells a special token becomes that token, as it does in transformers.
  std::string content;
  std::optional<std::string> reasoning;  ///< An assistant's thinking, where it is kept apart from its content.
};

struct ChatOptions {
  std::optional<bool> thinking;       ///< The checkpoint's default if not set.
  bool add_generation_prompt = true;  ///< End by opening the assistant's turn.
};

/// Gives what the checkpoint's Jinja template would, for the templates that it recognises: plain ChatML, Qwen2.5
/// to 3.6, and Llama 3. Never changes once loaded, so any number of threads may use it at once.
class ChatFormat {
 public:
  /// Reads chat_template.jinja, or else the template in tokenizer_config.json. Throws InputError if there is none, or
  /// if it is not recognised.
  static ChatFormat load(const std::filesystem::path& folder);
  /// For any other template: chatml, qwen2.5, qwen3, qwen3.5, llama3, llama3.1 or llama3.2.
  static ChatFormat named(std::string_view name);
  /// A base model has none.
  static bool has_template(const std::filesystem::path& folder);

  /// Throws InputError for a conversation that the template refuses, an unknown role, or a choice of thinking that the
  /// model does not offer.
  std::string render(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;

  /// The content of a message that comes as several text parts. Qwen3.5's template takes such a list, and puts nothing
  /// between the parts. The others take one text, for which vLLM puts a line break between them.
  std::string join(std::span<const std::string> parts) const;

  /// Whether the prompt ends with an open `<think>`, so that the reply has only the closing tag.
  bool opens_reasoning(const ChatOptions& options = {}) const;
  bool can_think() const;

 private:
  explicit ChatFormat(std::shared_ptr<const detail::ChatRules> rules);

  std::shared_ptr<const detail::ChatRules> rules_;
};

}  // namespace serve
