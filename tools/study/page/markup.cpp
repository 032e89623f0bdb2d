#include "tools/study/page/markup.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "src/support/words.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
namespace {

constexpr const char* style_sheet = R"(
body { font: 16px/1.55 -apple-system, "Segoe UI", Arial, sans-serif; color: #1d2125; background: #fff;
       max-width: 62rem; margin: 3rem auto; padding: 0 1.25rem; }
h1 { font-size: 2rem; line-height: 1.2; margin-bottom: 0.4rem; }
h2 { font-size: 1.35rem; margin: 3rem 0 0.3rem; padding-top: 1.2rem; border-top: 1px solid #d8dce0; }
p, li, figcaption { max-width: 48rem; }
li { margin-bottom: 0.5rem; }
a { color: #005a8e; }
code, pre { font: 0.88em ui-monospace, Consolas, monospace; background: #f3f4f6; border-radius: 3px; }
code { padding: 0.1em 0.3em; }
pre { padding: 1rem; overflow-x: auto; }
.note { color: #59616a; font-size: 0.875rem; margin-top: 0; }
.finding { font-weight: 600; }
.warning { border-left: 4px solid #d55e00; background: #fdf3ec; padding: 0.5rem 1rem; overflow-wrap: anywhere; }
figure { margin: 1.8rem 0; break-inside: avoid; }
.panels { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: flex-end; }
.panel { width: 29.5rem; max-width: 100%; }
.panel.wide { width: 100%; }
.panel img { display: block; width: 100%; }
.panel .note { margin: 0; font-size: 0.8rem; }
figcaption { font-size: 0.92rem; margin-top: 0.6rem; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 0.86rem; font-variant-numeric: tabular-nums;
        border-top: 2px solid #1d2125; border-bottom: 2px solid #1d2125; }
th { border-bottom: 1px solid #1d2125; vertical-align: bottom; line-height: 1.25; }
th, td { padding: 0.22rem 0.65rem; text-align: right; }
td { white-space: nowrap; }
.words { text-align: left; white-space: normal; }
tbody tr:nth-child(even) { background: #f6f7f8; }
summary { cursor: pointer; color: #005a8e; font-size: 0.92rem; }
)";

}  // namespace

std::string html_text(const std::string& text) {
  std::string html = printable(text, "\n\t");
  for (const auto& [letter, entity] : {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}}) {
    html = replace_all(html, letter, entity);
  }
  return html;
}

std::string inline_html(const std::string& text) {
  const std::vector<std::string> pieces = split(text, '`');
  if (pieces.size() % 2 == 0) return html_text(text);
  std::string html;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    html += i % 2 == 1 ? "<code>" + html_text(pieces[i]) + "</code>" : html_text(pieces[i]);
  }
  return html;
}

std::string html_table(const Texts& header, const std::vector<Texts>& rows, std::size_t words) {
  constexpr std::size_t most_rows = 2000;
  if (rows.empty()) return {};
  const auto line = [&](const Texts& cells, const char* tag) {
    std::string text = "<tr>";
    for (std::size_t i = 0; i < cells.size(); ++i) {
      text += fmt::format("<{0}{1}>{2}</{0}>", tag, i < words ? " class=\"words\"" : "", html_text(cells[i]));
    }
    return text + "</tr>\n";
  };
  std::string text = "<div class=\"table\"><table>\n<thead>" + line(header, "th") + "</thead><tbody>\n";
  for (std::size_t i = 0; i < std::min(rows.size(), most_rows); ++i) {
    text += line(rows[i], "td");
  }
  text += "</tbody></table></div>\n";
  return rows.size() > most_rows ? text + fmt::format("<p>The CSV files have all {} rows.</p>\n", rows.size()) : text;
}

std::string html_page(const std::string& title, const std::string& body) {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      html_text(title), style_sheet, body);
}

}  // namespace serve::detail::studies
