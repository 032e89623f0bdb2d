#pragma once
// Text in a gnuplot script. Lengths are in inches.

#include <string>
#include <string_view>
#include <vector>

namespace serve::detail::studies {

/// A string expression in single quotes, within which gnuplot runs no command and expands nothing.
std::string gnuplot_text(const std::string& text);
/// The same for several lines.
std::string stacked_text(std::vector<std::string> lines);

/// About, in the figure's font.
double text_width(std::string_view text);
/// Broken at spaces into lines no wider than `width`, unless a word is.
std::vector<std::string> wrapped(const std::string& text, double width);

/// Whether a byte of UTF-8 is not the first of its character.
inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

}  // namespace serve::detail::studies
