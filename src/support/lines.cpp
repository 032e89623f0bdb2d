#include "src/support/lines.hpp"

#include <array>

namespace serve::detail {

void unify_line_ends(std::string& text) {
  for (std::size_t at = text.find('\r'); at != std::string::npos; at = text.find('\r', at + 1)) {
    text[at] = text[at + 1] == '\n' ? ' ' : '\n';
  }
}

std::string_view strip(std::string_view text) {
  constexpr std::array<std::string_view, 6> blanks{" ", "\t", "\n", "\u00a0", "\u200b", "\ufeff"};
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  while (!text.empty() && !(is_visible(text.front()) && is_visible(text.back()))) {
    const std::size_t before = text.size();
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
    if (text.size() == before) break;
  }
  return text;
}

bool is_remark(std::string_view line) {
  return line == "#" || line.starts_with("# ") || line.starts_with("//") || line.starts_with("```");
}

}  // namespace serve::detail
