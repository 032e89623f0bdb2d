#include "tools/server/choice_text.hpp"

#include <algorithm>

#include "src/text/utf8.hpp"

namespace serve::detail {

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
