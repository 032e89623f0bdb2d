#include "tools/server/vocabulary.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>

namespace serve::detail {

Vocabulary Vocabulary::load(const std::filesystem::path& folder, const std::string& chat_format) {
  Vocabulary vocabulary;
  vocabulary.tokenizer_ = Tokenizer::load(folder);
  if (chat_format.empty() && ChatFormat::has_template(folder)) vocabulary.chat_format_ = ChatFormat::load(folder);
  if (!chat_format.empty() && chat_format != "none") vocabulary.chat_format_ = ChatFormat::named(chat_format);
  return vocabulary;
}

Vocabulary Vocabulary::stand_in(TokenId size) {
  Vocabulary vocabulary;
  vocabulary.stand_in_size_ = size;
  return vocabulary;
}

std::vector<TokenId> Vocabulary::encode(std::string_view text, bool special) const {
  std::vector<TokenId> ids;
  if (tokenizer_) {
    ids = tokenizer_->encode(text);
    if (const std::optional<TokenId> bos = tokenizer_->bos(); special && bos) ids.insert(ids.begin(), *bos);
    return ids;
  }
  for (std::size_t start = 0; start < text.size(); start += stand_in_token_size) {
    std::uint64_t letters = 0;
    for (const char letter : text.substr(start, stand_in_token_size)) {
      letters = letters << 8 | static_cast<unsigned char>(letter);
    }
    ids.push_back(static_cast<TokenId>(random_below(letters, 0, stand_in_size_)));
  }
  return ids;
}

std::string Vocabulary::bytes(TokenId token, SpecialTokens special) const {
  if (tokenizer_) {
    return special == SpecialTokens::skip && tokenizer_->is_special(token) ? "" : std::string(tokenizer_->bytes(token));
  }
  constexpr int alphabet = 26;
  std::string word = " ";
  for (; std::ssize(word) < stand_in_token_size; token /= alphabet) {
    word += static_cast<char>('a' + token % alphabet);
  }
  return word;
}

std::string Vocabulary::join(std::span<const std::string> parts) const {
  return tokenizer_ ? chat_format().join(parts) : fmt::format("{}", fmt::join(parts, ""));
}

std::string Vocabulary::render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  if (tokenizer_) return chat_format().render(messages, options);
  std::string text;
  for (const ChatMessage& message : messages) {
    text += fmt::format("{}: {}\n", message.role, message.content);
  }
  return text + (options.add_generation_prompt ? "assistant:" : "");
}

bool Vocabulary::opens_reasoning(const ChatOptions& options) const {
  return tokenizer_ && chat_format().opens_reasoning(options);
}

const ChatFormat& Vocabulary::chat_format() const {
  if (chat_format_) return *chat_format_;
  throw InputError("this model has no chat template; use /v1/completions, or start the server with --chat-format");
}

}  // namespace serve::detail
