#include "src/text/splitter.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/regex.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

/// As members of a character class. PCRE2's `\s` also takes U+180E, which Oniguruma's does not.
const std::string white_space = R"(\t-\r\x{85}\p{Z})";

/// The members of a general category, such as "P" or "Lu". Empty for any other name.
std::string category_members(std::string_view name) {
  static const std::vector<std::string> known =
      split("L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp Cc Cf", ' ');
  return std::ranges::count(known, name) > 0 ? fmt::format(R"(\p{{{}}})", name) : "";
}

/// A construct of Oniguruma's, and what PCRE2 needs to be told to do the same.
struct Rewrite {
  std::string_view from;
  std::string to;
};

Rewrite keep(std::string_view text) { return {text, std::string(text)}; }

[[noreturn]] void refuse(std::string_view construct) {
  throw InputError(fmt::format("'{}' in a pattern is not supported", construct));
}

Rewrite rewrite_escape(std::string_view rest, bool in_class) {
  const auto as_class = [&](const std::string& text) { return in_class ? text : "[" + text + "]"; };
  const std::size_t brace = rest.substr(0, 32).find('}');
  if ((rest.starts_with(R"(\p{)") || rest.starts_with(R"(\P{)")) && brace != std::string_view::npos) {
    const std::string category = category_members(rest.substr(3, brace - 3));
    const bool negated = rest[1] == 'P';
    if (category.empty() || (negated && in_class)) refuse(rest.substr(0, brace + 1));
    return {rest.substr(0, brace + 1), negated ? "[^" + category + "]" : as_class(category)};
  }
  if (rest.starts_with(R"(\d)")) return {R"(\d)", as_class(category_members("Nd"))};
  if (rest.starts_with(R"(\s)")) return {R"(\s)", as_class(white_space)};
  if (rest.starts_with(R"(\S)") && !in_class) return {R"(\S)", "[^" + white_space + "]"};
  constexpr std::string_view same_in_both = R"(rntf\.-+*?|/^$()[]{} )";
  if (rest.size() > 1 && same_in_both.find(rest[1]) != std::string_view::npos) return keep(rest.substr(0, 2));
  refuse(rest.substr(0, 2));
}

/// Rewrites what `rest` begins with.
Rewrite rewrite_next(std::string_view rest, bool in_class) {
  if (rest.starts_with('\\')) return rewrite_escape(rest, in_class);
  if (in_class) {
    if (rest.starts_with('[') || rest.starts_with("&&")) refuse(rest.substr(0, 2));
    return keep(rest.substr(0, 1));
  }
  for (const std::string_view group : {"(?:", "(?i:", "(?=", "(?!"}) {
    if (rest.starts_with(group)) return keep(group);
  }
  for (const std::string_view differs : {"(?", "(*", "^", "$", "}+", "}?", "{,"}) {
    if (rest.starts_with(differs)) refuse(differs);
  }
  return keep(rest.substr(0, 1));
}

std::string for_pcre2(std::string_view pattern) {
  std::string rewritten;
  bool in_class = false;
  while (!pattern.empty()) {
    const Rewrite next = rewrite_next(pattern, in_class);
    if (next.from == "[" || next.from == "]") in_class = next.from == "[";
    rewritten += next.to;
    pattern.remove_prefix(next.from.size());
  }
  return rewritten;
}

Pattern compile(const std::string& source) {
  Pattern pattern = parse_pattern(source, PCRE2_UTF | PCRE2_UCP);
  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(pattern.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) throw InputError("a pattern that can match empty text is not supported");
  pcre2_jit_compile(pattern.get(), PCRE2_JIT_COMPLETE);  // where this fails, matching is only slower
  return pattern;
}

/// The state of one call of split().
class Search {
 public:
  Search(std::size_t text_size, const std::function<void(std::string_view)>& take) : take_(take) {
    // Published patterns go over a long run of spaces a few times; one that takes far more would never end.
    const std::size_t steps = 10'000'000 + 16 * text_size;
    pcre2_set_match_limit(context_.get(), std::min<std::size_t>(steps, UINT32_MAX));
  }

  void split(std::string_view text, std::span<const Pattern> patterns) {
    if (text.empty()) return;
    if (patterns.empty()) return take_(text);
    for (std::size_t at = 0; at < text.size();) {
      const auto [begin, end] = find(patterns.front(), text, at);
      split(text.substr(at, begin - at), patterns.subspan(1));
      split(text.substr(begin, end - begin), patterns.subspan(1));
      at = end;
    }
  }

 private:
  /// The next match, or an empty one at the end of the text.
  std::pair<std::size_t, std::size_t> find(const Pattern& pattern, std::string_view text, std::size_t from) {
    // Checking the UTF-8 again on each call would read the whole rest of the text each time.
    const int result = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    if (result < 0) throw InputError("the tokenizer's pattern fails on this text: " + regex_error_text(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    return {bounds[0], bounds[1]};
  }

  const std::function<void(std::string_view)>& take_;
  MatchData match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  MatchContext context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

void Splitter::add_pattern(std::string_view pattern) { patterns_.push_back(compile(for_pcre2(pattern))); }

void Splitter::add_digits(bool individually) {
  const std::string number = category_members("N");
  patterns_.push_back(compile(individually ? number : number + "+"));
}

void Splitter::split(std::string_view text, const std::function<void(std::string_view)>& take) const {
  Search(text.size(), take).split(text, patterns_);
}

}  // namespace serve::detail
