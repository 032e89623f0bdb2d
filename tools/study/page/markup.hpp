#pragma once
// The HTML that every page is made of. Whatever is given as text stays text.

#include <string>
#include <vector>

namespace serve::detail::studies {

using Texts = std::vector<std::string>;

/// Safe in an element and in a quoted attribute.
std::string html_text(const std::string& text);
/// The same, with words between backticks as code.
std::string inline_html(const std::string& text);
/// The first `words` columns hold words, and the rest numbers. Empty without rows.
std::string html_table(const Texts& header, const std::vector<Texts>& rows, std::size_t words);
/// A whole file, with its style, around the HTML of `body`.
std::string html_page(const std::string& title, const std::string& body);

}  // namespace serve::detail::studies
