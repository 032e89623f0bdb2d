#include "tools/server/choice_text.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>

#include "src/text/unicode.hpp"
#include "tools/server/served_model.hpp"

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

std::string StopFilter::push(std::string_view piece, bool may_stop) {
  if (met_ != nullptr) return {};
  held_ += piece;
  const std::string_view text = held_;
  std::pair first{std::string::npos, std::string::npos};  // The end and the start of the match that ends first.
  std::size_t safe = text.size();
  for (const std::string& stop : stops_) {
    const std::size_t old = text.size() - piece.size();
    const std::size_t start = may_stop ? text.find(stop, old - std::min(old, stop.size() - 1)) : std::string::npos;
    if (start != std::string::npos && std::pair(start + stop.size(), start) < first) {
      first = {start + stop.size(), start};
      met_ = &stop;
    }
    for (std::size_t at = text.size() - std::min(text.size(), stop.size() - 1); at < safe; ++at) {
      if (stop.starts_with(text.substr(at))) safe = at;
    }
  }
  if (met_ != nullptr) return flush().substr(0, keep_ ? first.first : first.second);
  std::string released = held_.substr(0, safe);
  held_.erase(0, safe);
  return released;
}

ChoiceText::ChoiceText(const Vocabulary& vocabulary, const TextRules& rules)
    : vocabulary_(&vocabulary),
      special_(rules.special),
      reasoning_(rules.reasoning),
      filter_(rules.stops, rules.keep_stop),
      tokens_to_stop_(rules.min_tokens + 1) {
  if (const Tokenizer* tokenizer = vocabulary.tokenizer()) {
    opening_tag_ = tokenizer->find("<think>");
    closing_tag_ = tokenizer->find("</think>");
  }
}

TextPiece ChoiceText::push(TokenId token) {
  --tokens_to_stop_;
  const bool opens = reasoning_ == Reasoning::possible && token == opening_tag_;
  const bool closes = reasoning_ == Reasoning::open && token == closing_tag_;
  if (opens || closes) {
    TextPiece rest = finish();
    reasoning_ = opens ? Reasoning::open : Reasoning::over;
    after_tag_ = true;
    return rest;
  }
  if (reasoning_ == Reasoning::possible) reasoning_ = Reasoning::over;
  unfinished_ += vocabulary_->bytes(token, special_);
  std::string text = take_characters(unfinished_);
  length_ += count_characters(text);
  if (after_tag_) text.erase(0, text.find_first_not_of('\n'));
  after_tag_ = after_tag_ && text.empty();
  return as_piece(std::move(text));
}

TextPiece ChoiceText::finish() {
  TextPiece last = as_piece(std::string(std::exchange(unfinished_, {}).empty() ? "" : replacement_character));
  last.content += filter_.flush();
  return last;
}

TextPiece ChoiceText::as_piece(std::string text) {
  if (reasoning_ == Reasoning::open) return {.reasoning = std::move(text)};
  return {.content = filter_.push(text, tokens_to_stop_ <= 0)};
}

std::int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace serve::detail
