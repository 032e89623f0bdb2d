#pragma once

#include <string>
#include <string_view>

namespace serve::detail {

inline constexpr std::string_view replacement_character = "\xef\xbf\xbd";

/// How a run of bytes begins.
struct Utf8Step {
  enum class Kind { character, invalid, unfinished };

  Kind kind;
  std::size_t length;   ///< At least 1. If invalid, the "maximal subpart" that Unicode replaces with one U+FFFD.
  char32_t code_point;  ///< Meaningful for a character only.
};

/// `bytes` must not be empty.
Utf8Step next_character(std::string_view bytes);

void append_character(std::string& text, char32_t code_point);

bool is_utf8(std::string_view text);

/// Throws InputError with the offset of the first bad byte.
void require_utf8(std::string_view text);

/// Takes from `bytes` all but an unfinished last character, with U+FFFD in place of whatever is invalid.
std::string take_characters(std::string& bytes);

/// Unicode Normalization Form C of valid UTF-8, as the `tokenizers` library computes it.
std::string to_nfc(std::string_view text);

}  // namespace serve::detail
