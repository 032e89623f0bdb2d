#include "src/text/utf8.hpp"

#include <array>

#include <fmt/format.h>
#include <unicode/unistr.h>

#include <serve/core/error.hpp>

namespace serve::detail {
namespace {

std::size_t valid_length(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    const Utf8Step step = next_character(text.substr(at));
    if (step.kind != Utf8Step::Kind::character) break;
    at += step.length;
  }
  return at;
}

}  // namespace

// Table 3-7 of the Unicode standard. ICU's decoder does not tell an unfinished character from an invalid one.
Utf8Step next_character(std::string_view bytes) {
  using enum Utf8Step::Kind;
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {character, 1, lead};
  if (lead < 0xc2 || lead > 0xf4) return {invalid, 1, 0};

  const std::size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF.
  const int second_lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const int second_highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t code_point = lead & (0x7f >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {unfinished, i, 0};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < (i == 1 ? second_lowest : 0x80) || byte > (i == 1 ? second_highest : 0xbf)) return {invalid, i, 0};
    code_point = code_point << 6 | (byte & 0x3f);
  }
  return {character, length, code_point};
}

void append_character(std::string& text, char32_t code_point) {
  icu::UnicodeString(static_cast<UChar32>(code_point)).toUTF8String(text);
}

bool is_utf8(std::string_view text) { return valid_length(text) == text.size(); }

void require_utf8(std::string_view text) {
  if (const std::size_t at = valid_length(text); at < text.size()) {
    throw InputError(fmt::format("the text is not UTF-8: byte 0x{:02x} at offset {} begins no character",
                                 static_cast<unsigned char>(text[at]), at));
  }
}

std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Step step = next_character(rest);
    if (step.kind == Utf8Step::Kind::unfinished) break;
    text += step.kind == Utf8Step::Kind::character ? rest.substr(0, step.length) : replacement_character;
    rest.remove_prefix(step.length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace serve::detail
