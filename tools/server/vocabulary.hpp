#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <serve/text/chat.hpp>
#include <serve/text/tokenizer.hpp>

namespace serve::detail {

/// A server's way between text and tokens. Any number of threads may use it at once.
class Vocabulary {
 public:
  /// Loads the tokenizer, and the chat format: the one that is named, `none`, or by default the folder's if it has one.
  /// Throws InputError for a template that is not known.
  static Vocabulary load(const std::filesystem::path& folder, const std::string& chat_format = "");
  /// For a model that has no tokenizer, and so no real text. Every four bytes of a prompt are a token, and prompts that
  /// begin alike get the same ones. Any token is spelled as a space and three letters.
  static Vocabulary stand_in(TokenId size);

  static constexpr Bytes stand_in_token_size = 4;

  /// Null for the stand-in.
  const Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }

  /// With `special`, it begins as the checkpoint begins a plain prompt.
  std::vector<TokenId> encode(std::string_view text, bool special) const;
  /// What a token adds to a text, which may be part of a character.
  std::string bytes(TokenId token, SpecialTokens special = SpecialTokens::keep) const;

  // These are ChatFormat's. They throw InputError, with the reason, for a checkpoint that has none.
  std::string join(std::span<const std::string> parts) const;
  std::string render(std::span<const ChatMessage> messages, const ChatOptions& options) const;
  bool opens_reasoning(const ChatOptions& options) const;
  bool can_think() const { return chat_format_ && chat_format_->can_think(); }

 private:
  const ChatFormat& chat_format() const;

  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatFormat> chat_format_;
  TokenId stand_in_size_ = 0;
};

}  // namespace serve::detail
