#include "tools/study/figures/gnuplot_text.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/words.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {

std::string gnuplot_text(const std::string& text) {
  // An apostrophe goes by its code: gnuplot 5.4 misreads a doubled one at the start of a string.
  return "'" + replace_all(printable(text), "'", R"('."\047".')") + "'";
}

std::string stacked_text(std::vector<std::string> lines) {
  std::ranges::transform(lines, lines.begin(), gnuplot_text);
  return lines.empty() ? "''" : fmt::format("{}", fmt::join(lines, R"(."\n".)"));
}

double text_width(std::string_view text) {
  constexpr double em = 8.0 / 72;
  double ems = 0;
  for (const char letter : text) {
    if (continues_character(letter)) continue;
    const auto is_among = [&](std::string_view letters) { return letters.find(letter) != std::string_view::npos; };
    const bool is_capital = letter >= 'A' && letter <= 'Z';
    ems += is_among(" ijlftr.,:;'()-/I")                ? 0.3
           : is_among("mwMW%@") || (letter & 0x80) != 0 ? 0.85
           : is_capital                                 ? 0.7
                                                        : 0.56;
  }
  return ems * em;
}

std::vector<std::string> wrapped(const std::string& text, double width) {
  std::vector<std::string> lines;
  for (const std::string& word : split(text, ' ')) {
    if (lines.empty() || text_width(lines.back() + " " + word) > width) {
      lines.push_back(word);
    } else {
      lines.back() += " " + word;
    }
  }
  return lines;
}

}  // namespace serve::detail::studies
