#include "src/sweep/published_table.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include <fmt/format.h>

#include "src/core/lines.hpp"
#include "src/core/words.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::studies {
namespace {

using Cells = std::vector<std::string>;
using traces::DecimalMark;

struct TextRow {
  int line = 0;
  Cells cells;
};

/// The text that is still to be read, and its place.
struct TextCursor {
  std::string_view rest;
  Origin origin;

  std::string_view line() const { return rest.substr(0, rest.find_first_of("\r\n")); }

  void skip_line() {
    rest.remove_prefix(line().size());
    rest.remove_prefix(std::min<std::size_t>(rest.size(), rest.starts_with("\r\n") ? 2 : 1));
    ++origin.line;
  }

  /// Two quotes in a row stand for one.
  std::string take_quoted() {
    std::string cell;
    while (rest.starts_with('"')) {
      const std::size_t end = rest.find('"', 1);
      if (end == std::string_view::npos) origin.refuse("a quote is opened and never closed");
      cell += rest.substr(1, end - 1);
      rest.remove_prefix(end + 1);
      if (rest.starts_with('"')) cell += '"';
    }
    origin.line += static_cast<int>(std::ranges::count(cell, '\n'));
    return cell;
  }

  TextRow take_row(char separator) {
    const std::array ends{separator, '\r', '\n'};
    TextRow row{origin.line};
    while (true) {
      rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(' ')));
      std::string cell = take_quoted();
      const std::size_t end = std::min(rest.size(), rest.find_first_of(ends.data(), 0, ends.size()));
      cell += rest.substr(0, end);
      row.cells.emplace_back(strip(cell));
      rest.remove_prefix(end);
      if (!rest.starts_with(separator)) break;
      rest.remove_prefix(1);
    }
    skip_line();
    while (!row.cells.empty() && row.cells.back().empty()) {
      row.cells.pop_back();
    }
    return row;
  }
};

/// "Offered RPS" is the column offered_rps.
Cells as_column_names(Cells cells) {
  for (std::string& cell : cells) {
    std::erase(cell, '"');
    cell = column_name(strip(cell));
    std::ranges::replace(cell, ' ', '_');
  }
  return cells;
}

/// Moves to the first line that has all the wanted names, and returns what stands between them.
char find_header(TextCursor& cursor, const Cells& wanted) {
  constexpr int max_title_lines = 100;
  Origin nearest = cursor.origin;
  Cells nearest_names;
  std::pair<std::ptrdiff_t, std::size_t> nearest_score;
  for (int i = 0; i < max_title_lines && !cursor.rest.empty(); ++i, cursor.skip_line()) {
    for (const char separator : {',', ';', '\t', '|'}) {
      const Cells names = as_column_names(split(cursor.line(), separator));
      const auto found = std::ranges::count_if(wanted, [&](auto& name) { return std::ranges::count(names, name) > 0; });
      if (found == std::ssize(wanted)) return separator;
      if (std::pair(found, names.size()) <= nearest_score) continue;
      nearest_score = {found, names.size()};
      nearest = cursor.origin;
      nearest_names = names;
    }
  }
  if (nearest_names.empty()) nearest.refuse("the table is empty");
  const auto absent =
      std::ranges::find_if(wanted, [&](auto& name) { return std::ranges::count(nearest_names, name) == 0; });
  nearest.refuse(unknown_name("column", *absent, nearest_names));
}

/// As in `req/s`, `ms` or `[tokens]`; a column that has none may have a dash.
bool is_unit(const std::string& cell) {
  static const std::set<std::string> plain{"",   "-",  "%",  "s",   "ms",  "us",    "µs",
                                           "ns", "MB", "GB", "MiB", "GiB", "tokens"};
  const bool in_brackets =
      (cell.starts_with('[') && cell.ends_with(']')) || (cell.starts_with('(') && cell.ends_with(')'));
  return plain.contains(cell) || cell.ends_with("/s") || in_brackets;
}

std::vector<TextRow> read_body(TextCursor& cursor, char separator, const Cells& header) {
  std::vector<TextRow> rows;
  while (!cursor.rest.empty()) {
    const std::string_view line = strip(cursor.line());
    if (is_remark(line) || line.find_first_not_of(" \t,;|:-=\"") == std::string_view::npos) {
      cursor.skip_line();
      continue;
    }
    TextRow row = cursor.take_row(separator);
    const Origin origin{cursor.origin.file, row.line};
    if (as_column_names(row.cells) == header) continue;  // where two files were joined
    if (rows.empty() && std::ranges::all_of(row.cells, is_unit)) continue;
    if (row.cells.size() > header.size()) {
      origin.refuse(fmt::format("{} cells under {} column names; a value that holds '{}' needs quotes",
                                row.cells.size(), header.size(), separator));
    }
    if (rows.size() == max_published_rows) origin.refuse(fmt::format("more than {} rows", max_published_rows));
    rows.push_back(std::move(row));
  }
  return rows;
}

DecimalMark decimal_mark_of(const std::vector<TextRow>& rows, char separator) {
  std::set<DecimalMark> proved;
  for (const TextRow& row : rows) {
    for (const std::string& cell : row.cells) {
      proved.insert(traces::read_number(cell).evidence());
    }
  }
  proved.erase(DecimalMark::unknown);
  if (proved.size() == 1) return *proved.begin();
  return separator == ',' && proved.empty() ? DecimalMark::point : DecimalMark::unknown;
}

Value read_cell(const std::string& cell, DecimalMark mark, const Origin& origin) {
  static const std::set<std::string> blanks{"-", "–", "—", "na", "n/a", "#n/a", "nan", "null"};
  if (blanks.contains(lower_case(cell))) return {};
  if (cell == "∞") return HUGE_VAL;
  const traces::Readings readings = traces::read_number(cell);
  if (readings.empty()) return value_from(cell);
  const std::optional<double> number = readings.settle(mark);
  if (!number) origin.refuse(fmt::format("'{}' has two readings; write numbers as 1234.5", cell));
  return *number;
}

}  // namespace

PublishedTable read_published_table(std::string_view text, const Origin& start, const Cells& wanted) {
  TextCursor cursor{text, start};
  const char separator = find_header(cursor, wanted);
  const Origin header_origin = cursor.origin;
  const Cells header = as_column_names(cursor.take_row(separator).cells);
  std::map<std::string, std::size_t> places;
  for (const std::string& name : wanted) {
    if (std::ranges::count(header, name) != 1) header_origin.refuse(fmt::format("one column must be named {}", name));
    places[name] = std::ranges::find(header, name) - header.begin();
  }

  const std::vector<TextRow> rows = read_body(cursor, separator, header);
  const DecimalMark mark = decimal_mark_of(rows, separator);
  PublishedTable table;
  for (const TextRow& row : rows) {
    const std::size_t added = table.values.add_row();
    table.lines.push_back(row.line);
    for (const auto& [name, place] : places) {
      const std::string cell = place < row.cells.size() ? row.cells[place] : "";
      table.values.set(added, name, read_cell(cell, mark, {start.file, row.line}));
    }
  }
  return table;
}

}  // namespace serve::detail::studies
