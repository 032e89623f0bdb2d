#pragma once
// What editors, spreadsheets and web pages leave around the lines of a file, and that means nothing.

#include <string>
#include <string_view>

namespace serve::detail {

/// Makes every line end in LF. CRLF becomes a space and LF, so that nothing moves.
void unify_line_ends(std::string& text);

/// From `offset` up to the next LF.
inline std::string_view line_at(std::string_view text, std::size_t offset) {
  return text.substr(offset, text.find('\n', offset) - offset);
}

/// Without the spaces at its ends, also those that cannot be seen and byte-order marks.
std::string_view strip(std::string_view text);

/// Whether a stripped line is a comment, or Markdown's fence.
bool is_remark(std::string_view line);

}  // namespace serve::detail
