#include "src/text/unicode.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include <fmt/format.h>
#include <unicode/normalizer2.h>
#include <unicode/uniset.h>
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

/// ICU has this in one call, but orders combining marks by insertion, which is quadratic in a long run of them. So it
/// is given the text decomposed and sorted.
std::string to_nfc(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  UErrorCode status = U_ZERO_ERROR;
  // The `tokenizers` library, with which models are trained, normalises by Unicode 9.
  static const icu::UnicodeSet known = *icu::UnicodeSet(u"[:age=9.0:]", status).freeze();
  const icu::FilteredNormalizer2 nfc(*icu::Normalizer2::getNFCInstance(status), known);

  std::vector<UChar32> characters;
  for (icu::UnicodeString parts; !text.empty();) {
    const Utf8Step step = next_character(text);
    text.remove_prefix(step.length);
    if (nfc.getDecomposition(step.code_point, parts) == 0) parts.setTo(static_cast<UChar32>(step.code_point));
    for (int at = 0; at < parts.length(); at = parts.moveIndex32(at, 1)) {
      characters.push_back(parts.char32At(at));
    }
  }
  const auto combining_class = [&](UChar32 character) { return nfc.getCombiningClass(character); };
  for (auto marks = characters.begin(); marks != characters.end();) {
    const auto end = std::ranges::find(marks, characters.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == marks ? end + 1 : end;
  }
  const auto decomposed =
      icu::UnicodeString::fromUTF32(characters.data(), static_cast<std::int32_t>(characters.size()));
  icu::UnicodeString composed;
  std::string normal;
  return nfc.normalize(decomposed, composed, status).toUTF8String(normal);
}

}  // namespace serve::detail
