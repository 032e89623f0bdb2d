#include "src/workload/trace/numbers.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "src/support/words.hpp"
#include "src/text/unicode.hpp"

namespace serve::detail::traces {
namespace {

constexpr std::size_t longest_number = 100;

/// With ASCII for full-width forms and the minus sign, and an apostrophe for each gap that only thousands can have.
std::string simplify(std::string_view text) {
  constexpr std::u32string_view gaps = U" \u00a0\u202f\u2009\u2019";
  constexpr char32_t full_width_offset = U'\uff10' - U'0';
  std::string simple;
  while (!text.empty()) {
    const Utf8Step step = next_character(text);
    char32_t letter = step.kind == Utf8Step::Kind::character ? step.code_point : U'?';
    if (letter >= U'\uff01' && letter <= U'\uff5e') letter -= full_width_offset;
    if (letter == U'\u2212') letter = U'-';
    if (gaps.find(letter) != std::u32string_view::npos) letter = U'\'';
    simple += letter < 0x80 ? static_cast<char>(letter) : '?';
    text.remove_prefix(step.length);
  }
  return simple;
}

/// Whether `digits` is a leading group and then groups of three, with `gap` between them.
bool is_grouped(std::string_view digits, char gap) {
  if (digits.starts_with('-') || digits.starts_with('+')) digits.remove_prefix(1);
  if (digits.size() % 4 == 0 || digits.front() == '0') return false;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    const bool at_gap = (digits.size() - i) % 4 == 0;
    if (at_gap ? digits[i] != gap : !is_digit(digits[i])) return false;
  }
  return true;
}

std::optional<double> finite_number(std::string_view text) {
  const std::optional<double> value = parse_number(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<double> read_with(const std::string& text, char decimal, char thousands) {
  const std::size_t mark = std::min(text.find(decimal), text.size());
  std::string digits = text.substr(0, mark);
  for (const char gap : {thousands, '\''}) {
    if (digits.find(gap) == std::string::npos) continue;
    if (!is_grouped(digits, gap)) return std::nullopt;
    std::erase(digits, gap);
  }
  return finite_number(mark == text.size() ? digits : digits + '.' + text.substr(mark + 1));
}

}  // namespace

Readings Readings::whole() const {
  const auto if_whole = [](std::optional<double> value) {
    return value && *value == std::floor(*value) ? value : std::nullopt;
  };
  return {if_whole(by_point), if_whole(by_comma)};
}

std::optional<double> Readings::settle(DecimalMark mark) const {
  if (!by_point) return by_comma;
  if (!by_comma || by_point == by_comma || mark == DecimalMark::point) return by_point;
  return mark == DecimalMark::comma ? by_comma : std::nullopt;
}

Readings read_number(std::string_view text) {
  if (std::ranges::all_of(text, is_digit)) {
    const std::optional<double> value = finite_number(text);
    return {value, value};
  }
  if (text.size() > longest_number) return {};
  const std::string simple = simplify(text);
  return {read_with(simple, '.', ','), read_with(simple, ',', '.')};
}

}  // namespace serve::detail::traces
