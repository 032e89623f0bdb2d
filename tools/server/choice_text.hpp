#pragma once
// From one choice's tokens to the text that may be sent. Nothing that has been sent is ever taken back.

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tools/server/served_model.hpp"

namespace serve::detail {

/// Ends a text where a stop string is first complete, however the text is cut into pieces.
class StopFilter {
 public:
  /// The strings must outlive it. With `keep`, the one that is met stays in the text.
  StopFilter(std::span<const std::string> stops, bool keep) : stops_(stops), keep_(keep) {}

  /// Holds back an end that may be the beginning of a stop string. Gives nothing once one is met. Without
  /// `may_stop`, one that this piece completes is passed over.
  std::string push(std::string_view piece, bool may_stop = true);
  /// What was held back.
  std::string flush() { return std::exchange(held_, {}); }
  /// Null until one is met.
  const std::string* met() const { return met_; }

 private:
  std::span<const std::string> stops_;
  bool keep_;
  std::string held_;
  const std::string* met_ = nullptr;
};

enum class Reasoning {
  over,      ///< All that follows is content.
  possible,  ///< The first token may be `<think>`.
  open,      ///< Until `</think>`.
};

struct TextRules {
  std::vector<std::string> stops;
  bool keep_stop = false;
  SpecialTokens special = SpecialTokens::skip;
  Reasoning reasoning = Reasoning::over;
  Tokens min_tokens = 0;  ///< A stop string counts only if a later token completes it.
};

/// Whole characters.
struct TextPiece {
  std::string reasoning;
  std::string content;

  void append(const TextPiece& more) {
    reasoning += more.reasoning;
    content += more.content;
  }
};

class ChoiceText {
 public:
  /// Both must outlive it.
  ChoiceText(const Vocabulary& vocabulary, const TextRules& rules);

  TextPiece push(TokenId token);
  /// What is still held back, with U+FFFD for an unfinished character.
  TextPiece finish();

  const std::string* stop_string() const { return filter_.met(); }
  /// How many characters the tokens so far spell.
  std::int64_t length() const { return length_; }

 private:
  /// Stop strings apply to the answer alone.
  TextPiece as_piece(std::string text);

  const Vocabulary* vocabulary_;
  SpecialTokens special_;
  Reasoning reasoning_;
  std::optional<TokenId> opening_tag_;
  std::optional<TokenId> closing_tag_;
  bool after_tag_ = false;  ///< The line breaks that follow a tag belong to it.
  std::string unfinished_;  ///< The first bytes of a character.
  StopFilter filter_;
  Tokens tokens_to_stop_;  ///< Until a stop string counts.
  std::int64_t length_ = 0;
};

/// Of valid UTF-8.
std::int64_t count_characters(std::string_view text);

}  // namespace serve::detail
