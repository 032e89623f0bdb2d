#include "tools/study/plan/prose.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include <fmt/format.h>

namespace serve::detail::studies {

std::string readable(double number, std::optional<int> decimals) {
  const double size = std::abs(number);
  if (std::isinf(number)) return number > 0 ? "∞" : "−∞";
  if (!decimals && size != 0 && (size < 1e-6 || size >= 1e15)) return fmt::format("{:.3g}", number);
  if (!decimals)
    decimals = size == std::floor(size) ? 0 : std::max(0, 2 - static_cast<int>(std::floor(std::log10(size))));
  std::string digits = fmt::format("{:.{}f}", size, *decimals);
  for (auto at = static_cast<int>(std::min(digits.find('.'), digits.size())) - 3; at > 0; at -= 3) {
    digits.insert(at, ",");
  }
  const bool shows_as_zero = digits.find_first_of("123456789") == std::string::npos;
  return number < 0 && !shows_as_zero ? "−" + digits : digits;
}

std::string readable(const Value& value) {
  const auto* number = std::get_if<double>(&value);
  return number != nullptr ? readable(*number) : text_of(value);
}

Prose::Prose(std::string_view text, Origin origin) {
  while (!text.empty()) {
    std::size_t taken = text.starts_with("{{") || text.starts_with("}}") ? 2 : 1;
    if (taken == 1 && text.front() == '{') {
      const std::size_t end = text.find('}');
      if (end == std::string_view::npos) origin.refuse("a { is never closed; write {{ for a brace");
      add_blank(text.substr(1, end - 1), origin);
      taken = end + 1;
    } else {
      words_ += text.front();
    }
    origin.line += static_cast<int>(std::ranges::count(text.substr(0, taken), '\n'));
    text.remove_prefix(taken);
  }
}

void Prose::add_blank(std::string_view inside, const Origin& origin) {
  Blank blank{.offset = words_.size()};
  const std::size_t colon = inside.find_last_of(":'\"");
  if (colon != std::string_view::npos && inside[colon] == ':') {
    const std::string_view format = inside.substr(colon + 1);
    if (format.size() != 3 || format[0] != '.' || format.find_first_of("0123456789") != 1 ||
        format.find_first_of("f%") != 2) {
      origin.refuse(fmt::format("'{}' is not a format such as .1f or .0%", format));
    }
    blank.decimals = format[1] - '0';
    blank.percent = format[2] == '%';
    inside = inside.substr(0, colon);
  }
  blank.formula = Formula(std::string(inside), origin);
  blanks_.push_back(std::move(blank));
}

std::string Prose::fill(const Scope& scope) const {
  std::string text;
  std::size_t copied = 0;
  for (const Blank& blank : blanks_) {
    text += words_.substr(copied, blank.offset - copied);
    copied = blank.offset;
    if (!blank.decimals) {
      const Value value = blank.formula.value(scope);
      text += is_missing(value) ? "n/a" : readable(value);
    } else if (const std::optional<double> number = blank.formula.number(scope)) {
      text += blank.percent ? readable(100 * *number, blank.decimals) + "%" : readable(*number, blank.decimals);
    } else {
      text += "n/a";
    }
  }
  return text + words_.substr(copied);
}

}  // namespace serve::detail::studies
