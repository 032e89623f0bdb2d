#include "src/text/nfc.hpp"

#include <algorithm>
#include <vector>

#include <unicode/normalizer2.h>
#include <unicode/uniset.h>

#include "src/text/utf8.hpp"

namespace serve::detail {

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
