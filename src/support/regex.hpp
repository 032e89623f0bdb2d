#pragma once
// PCRE2 behind owning types.

#include <array>
#include <memory>
#include <string>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <cstdint>

#include <pcre2.h>

#include <serve/core/error.hpp>

namespace serve::detail {

using Pattern = std::shared_ptr<pcre2_code>;
using MatchData = std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>;
using MatchContext = std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)>;

inline std::string regex_error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

inline Pattern parse_pattern(const std::string& source, std::uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Pattern pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options, &error, &offset, nullptr),
      pcre2_code_free);
  if (!pattern) throw InputError("the pattern is not valid: " + regex_error_text(error));
  return pattern;
}

}  // namespace serve::detail
