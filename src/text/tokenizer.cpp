#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/support/words.hpp"
#include "src/text/nfc.hpp"
#include "src/text/tokenizer_parts.hpp"
#include "src/text/utf8.hpp"

namespace serve {

Tokenizer::Tokenizer(std::shared_ptr<const detail::TokenizerParts> parts) : parts_(std::move(parts)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  return Tokenizer(std::make_shared<const detail::TokenizerParts>(detail::read_tokenizer(folder)));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  if (std::ssize(text) > max_text_size) {
    throw InputError(fmt::format("the text is longer than the limit of {}", detail::format_size(max_text_size)));
  }
  detail::require_utf8(text);

  std::vector<TokenId> tokens;
  const auto encode_word = [&](std::string_view word) { parts_->bpe.encode(word, tokens); };
  const auto encode_words = [&](std::string_view words) { parts_->splitter.split(words, encode_word); };
  parts_->added_to_raw_text.cut(text, tokens, [&](std::string_view raw) {
    parts_->added_to_normal_text.cut(parts_->nfc ? detail::to_nfc(raw) : raw, tokens, encode_words);
  });
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, SpecialTokens special) const {
  TextStream stream(*this, special);
  std::string text;
  for (const TokenId token : tokens) {
    text += stream.push(token);
  }
  return text + stream.finish();
}

TokenId Tokenizer::size() const { return static_cast<TokenId>(parts_->tokens.size()); }

std::optional<TokenId> Tokenizer::find(std::string_view text) const { return parts_->find(text); }

std::string_view Tokenizer::bytes(TokenId token) const {
  if (token < 0) throw InputError(fmt::format("the token id {} is negative", token));
  return token < size() ? parts_->tokens[token].bytes : std::string_view();
}

bool Tokenizer::is_special(TokenId token) const {
  return token >= 0 && token < size() && parts_->tokens[token].special;
}

std::optional<TokenId> Tokenizer::bos() const { return parts_->bos; }

std::optional<TokenId> Tokenizer::eos() const { return parts_->eos; }

TextStream::TextStream(Tokenizer tokenizer, SpecialTokens special)
    : tokenizer_(std::move(tokenizer)), special_(special) {}

std::string TextStream::push(TokenId token) {
  if (special_ == SpecialTokens::skip && tokenizer_.is_special(token)) return "";
  held_ += tokenizer_.bytes(token);
  return detail::take_characters(held_);
}

std::string TextStream::finish() {
  return std::exchange(held_, "").empty() ? "" : std::string(detail::replacement_character);
}

}  // namespace serve
