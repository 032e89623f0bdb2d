#include <algorithm>
#include <span>
#include <string>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/regex.hpp"
#include "src/support/words.hpp"
#include "src/text/tokenizer_parts.hpp"

namespace serve::detail {
namespace {

/// As members of a character class. PCRE2's `\s` also takes U+180E, which Oniguruma's does not.
const std::string white_space = R"(\t-\r\x{85}\p{Z})";

/// What Unicode 15 and 16 added, by category. The `tokenizers` library, with which models are trained, has these, and
/// neither PCRE2 10.42 nor ICU 72 has them all. tests/oracles/fuzz_tokenizer.py checks every code point.
constexpr std::pair<std::string_view, std::string_view> recent_characters[] = {
    {"Cf", R"(\x{13439}-\x{1343f})"},
    {"Ll", R"(\x{1c8a}\x{a7cd}\x{a7db}\x{10d70}-\x{10d85}\x{1df25}-\x{1df2a})"},
    {"Lm", R"(\x{10d4e}\x{10d6f}\x{16d40}-\x{16d42}\x{16d6b}-\x{16d6c}\x{1e030}-\x{1e06d}\x{1e4eb})"},
    {"Lo", R"(\x{105c0}-\x{105f3}\x{10d4a}-\x{10d4d}\x{10d4f}\x{10ec2}-\x{10ec4}\x{1123f}-\x{11240})"
           R"(\x{11380}-\x{11389}\x{1138b}\x{1138e}\x{11390}-\x{113b5}\x{113b7}\x{113d1}\x{113d3}\x{11bc0}-\x{11be0})"
           R"(\x{11f02}\x{11f04}-\x{11f10}\x{11f12}-\x{11f33}\x{1342f}\x{13441}-\x{13446}\x{13460}-\x{143fa})"
           R"(\x{16100}-\x{1611d}\x{16d43}-\x{16d6a}\x{18cff}\x{1b132}\x{1b155}\x{1e4d0}-\x{1e4ea})"
           R"(\x{1e5d0}-\x{1e5ed}\x{1e5f0}\x{2b739}\x{2ebf0}-\x{2ee5d}\x{31350}-\x{323af})"},
    {"Lu", R"(\x{1c89}\x{a7cb}-\x{a7cc}\x{a7da}\x{a7dc}\x{10d50}-\x{10d65})"},
    {"Mc", R"(\x{cf3}\x{113b8}-\x{113ba}\x{113c2}\x{113c5}\x{113c7}-\x{113ca}\x{113cc}-\x{113cd}\x{113cf}\x{11f03})"
           R"(\x{11f34}-\x{11f35}\x{11f3e}-\x{11f3f}\x{11f41}\x{1612a}-\x{1612c})"},
    {"Mn", R"(\x{897}\x{ece}\x{10d69}-\x{10d6d}\x{10efc}-\x{10eff}\x{11241}\x{113bb}-\x{113c0}\x{113ce}\x{113d0})"
           R"(\x{113d2}\x{113e1}-\x{113e2}\x{11f00}-\x{11f01}\x{11f36}-\x{11f3a}\x{11f40}\x{11f42}\x{11f5a}\x{13440})"
           R"(\x{13447}-\x{13455}\x{1611e}-\x{16129}\x{1612d}-\x{1612f}\x{1e08f}\x{1e4ec}-\x{1e4ef})"
           R"(\x{1e5ee}-\x{1e5ef})"},
    {"Nd", R"(\x{10d40}-\x{10d49}\x{116d0}-\x{116e3}\x{11bf0}-\x{11bf9}\x{11f50}-\x{11f59}\x{16130}-\x{16139})"
           R"(\x{16d70}-\x{16d79}\x{1ccf0}-\x{1ccf9}\x{1e4f0}-\x{1e4f9}\x{1e5f1}-\x{1e5fa})"},
    {"No", R"(\x{1d2c0}-\x{1d2d3})"},
    {"Pd", R"(\x{10d6e})"},
    {"Po", R"(\x{1b4e}-\x{1b4f}\x{1b7f}\x{113d4}-\x{113d5}\x{113d7}-\x{113d8}\x{11b00}-\x{11b09}\x{11be1})"
           R"(\x{11f43}-\x{11f4f}\x{16d6d}-\x{16d6f}\x{1e5ff})"},
    {"Sm", R"(\x{10d8e}-\x{10d8f})"},
    {"So", R"(\x{2427}-\x{2429}\x{2ffc}-\x{2fff}\x{31e4}-\x{31e5}\x{31ef}\x{1cc00}-\x{1ccef}\x{1cd00}-\x{1ceb3})"
           R"(\x{1f6dc}\x{1f774}-\x{1f776}\x{1f77b}-\x{1f77f}\x{1f7d9}\x{1f8b2}-\x{1f8bb}\x{1f8c0}-\x{1f8c1})"
           R"(\x{1fa75}-\x{1fa77}\x{1fa87}-\x{1fa89}\x{1fa8f}\x{1faad}-\x{1faaf}\x{1fabb}-\x{1fabf}\x{1fac6})"
           R"(\x{1face}-\x{1facf}\x{1fada}-\x{1fadc}\x{1fadf}\x{1fae8}-\x{1fae9}\x{1faf7}-\x{1faf8})"
           R"(\x{1fbcb}-\x{1fbef})"}};

/// The members of a general category, such as "P" or "Lu". Empty for any other name.
std::string category_members(std::string_view name) {
  static const std::vector<std::string> known =
      split("L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp Cc Cf", ' ');
  if (std::ranges::count(known, name) == 0) return {};
  std::string members = fmt::format(R"(\p{{{}}})", name);
  for (const auto& [category, recent] : recent_characters) {
    if (category.starts_with(name)) members += recent;
  }
  return members;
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
  // This step of the library's has the numbers of Unicode 17 too.
  const std::string number = "[" + category_members("N") + R"(\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";
  patterns_.push_back(compile(individually ? number : number + "+"));
}

void Splitter::split(std::string_view text, const std::function<void(std::string_view)>& take) const {
  Search(text.size(), take).split(text, patterns_);
}

}  // namespace serve::detail
