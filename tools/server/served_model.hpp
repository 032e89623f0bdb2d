#pragma once
// What a server knows of its model.

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <serve/core/sampling.hpp>
#include <serve/engine/result.hpp>
#include <serve/model/shape.hpp>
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

/// For what a request leaves unsaid.
struct RequestDefaults {
  Sampling sampling{.temperature = 1};
  std::optional<Tokens> chat_max_tokens;
  bool skip_special_tokens = true;
};

/// Those that vLLM takes from a model's generation_config.json, if it has one. Throws InputError.
RequestDefaults read_generation_config(const std::filesystem::path& folder);

/// What a request is checked against. Nothing in it changes while the server runs.
struct ServedModel {
  std::vector<std::string> names;  ///< Replies give the first.
  ModelShape shape;
  EngineInfo engine;
  Vocabulary vocabulary;
  RequestDefaults defaults;

  /// Such text never closes a reasoning, and never comes to an end by itself.
  bool makes_text_up() const { return !engine.backend.has_tensors || engine.synthetic_weights; }
};

}  // namespace serve::detail
