#include "tools/study/plan/published_table.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "src/support/csv_reader.hpp"
#include "src/support/lines.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/numbers.hpp"

namespace serve::detail::studies {
namespace {

using Names = std::vector<std::string>;

/// "Offered RPS" is the column offered_rps, and so is NumPy's "# offered_rps".
std::string as_column_name(std::string_view cell) {
  if (cell.starts_with("# ")) cell.remove_prefix(2);
  return replace_all(column_name(strip(replace_all(cell, "\"", ""))), " ", "_");
}

/// As in `req/s`, `ms` or `[tokens]`; a column that has none may have a dash.
bool is_unit(std::string_view cell) {
  static const std::set<std::string_view> plain{"",   "-",  "%",  "s",   "ms",  "us",    "µs",
                                                "ns", "MB", "GB", "MiB", "GiB", "tokens"};
  const bool in_brackets =
      (cell.starts_with('[') && cell.ends_with(']')) || (cell.starts_with('(') && cell.ends_with(')'));
  return plain.contains(cell) || cell.ends_with("/s") || in_brackets;
}

Value read_cell(std::string_view cell, traces::DecimalMark mark, const Origin& origin) {
  static const std::set<std::string> blanks{"-", "–", "—", "na", "n/a", "#n/a", "nan", "null"};
  if (blanks.contains(lower_case(cell))) return {};
  if (cell == "∞") return HUGE_VAL;
  const traces::Readings readings = traces::read_number(cell);
  if (readings.empty()) return value_from(std::string(cell));
  const std::optional<double> number = readings.settle(mark);
  if (!number) origin.refuse(fmt::format("'{}' has two readings; write numbers as 1234.5", cell));
  return *number;
}

}  // namespace

PublishedTable read_published_table(std::string text, const Origin& start, const Names& wanted) {
  unify_line_ends(text);
  const auto is_wanted = [&](std::string_view cell) { return std::ranges::count(wanted, as_column_name(cell)) > 0; };
  CsvHeader found = find_header(text, is_wanted, std::ssize(std::set(wanted.begin(), wanted.end())));
  if (found.names == 0) start.refuse("the table is empty");
  found.place.line += start.line - 1;
  CsvReader reader(start.file, text, found);
  Names header(reader.header().size());
  std::ranges::transform(reader.header(), header.begin(), as_column_name);
  for (const std::string& name : wanted) {
    if (std::ranges::count(header, name) == 0) reader.refuse(unknown_name("column", name, header));
    if (std::ranges::count(header, name) > 1) reader.refuse(fmt::format("one column must be named {}", name));
  }

  const auto is_number = [](std::string_view cell) { return !traces::read_number(cell).empty(); };
  const auto is_data = [&](const CsvReader::Cells& cells) {
    const bool hides_number = is_number(strip(cells.front().substr(std::min<std::size_t>(2, cells.front().size()))));
    const bool is_struck_out = hides_number && std::ranges::count(wanted, header.front()) > 0;
    return cells.size() == header.size() && std::ranges::any_of(cells, is_number) && !is_struck_out;
  };
  PublishedTable table;
  std::vector<CsvReader::Cells> rows;
  traces::DecimalMarkEvidence evidence;
  while (reader.next(is_data)) {
    if (rows.empty() && std::ranges::all_of(reader.cells(), is_unit)) continue;
    if (rows.size() == max_published_rows) reader.refuse(fmt::format("more than {} rows", max_published_rows));
    rows.emplace_back(reader.cells()).resize(header.size());
    table.lines.push_back(static_cast<int>(reader.line()));
    for (const std::string_view cell : reader.cells()) {
      evidence.add(traces::read_number(cell));
    }
  }
  for (const CsvReader::Cells& cells : rows) {
    const std::size_t row = table.values.add_row();
    for (const std::string& name : wanted) {
      const std::string_view cell = cells[std::ranges::find(header, name) - header.begin()];
      table.values.set(row, name, read_cell(cell, evidence.verdict(found.separator), {start.file, table.lines[row]}));
    }
  }
  return table;
}

}  // namespace serve::detail::studies
