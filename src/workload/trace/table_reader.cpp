// A table as the rows of a sheet.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "src/core/words.hpp"
#include "src/workload/trace/readers.hpp"

namespace serve::detail::traces {
namespace {

using Cells = CsvReader::Cells;

std::string_view cell_for(const Sheet& sheet, const Cells& cells, Meaning meaning) {
  const Column* column = sheet.column_for(meaning);
  const std::size_t place = column == nullptr ? cells.size() : column - sheet.columns.data();
  return place < cells.size() ? cells[place] : std::string_view{};
}

/// Whether the first row under the header gives units, which the columns then take.
bool take_units(Sheet& sheet, const CsvReader& reader) {
  constexpr std::array<std::string_view, 4> counts{"tokens", "token", "count", ""};  // a dash has no letters
  const Cells& cells = reader.cells();
  const std::string_view length = cell_for(sheet, cells, Meaning::input_length);
  const std::string_view time = cell_for(sheet, cells, Meaning::time);
  if (length.empty() || std::ranges::count(counts, plain_words(length)) == 0) return false;
  if (std::ranges::any_of(time, is_digit)) return false;
  if (!parse_time_unit(time) && !plain_words(time).empty() && plain_words(time) != "utc") {
    reader.refuse(fmt::format("{} is no unit of time: use s, ms, us or ns", excerpt(time)));
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (const std::optional<double> unit = parse_time_unit(cells[i])) sheet.columns[i].units_per_second = unit;
  }
  return true;
}

bool is_total(const Sheet& sheet, const Cells& cells) {
  constexpr std::array<std::string_view, 4> labels{"total", "totals", "sum", "grand_total"};
  const std::string_view time = cell_for(sheet, cells, Meaning::time);
  if (!time.empty() && is_digit(time.front())) return false;
  return std::ranges::count(labels, plain_words(time.empty() ? cells.front() : time)) > 0;
}

/// Among commas, only times such as "0,5" count. Otherwise any value that has one reading does, as 1.234 has as a
/// length.
DecimalMark find_decimal_mark(const Sheet& sheet, char separator) {
  DecimalMarkEvidence evidence;
  for (const Sheet::Cell& cell : sheet.cells) {
    const Column& column = sheet.columns[cell.column];
    const std::string_view text = sheet.text_of(cell);
    if (separator == ',' && (column.meaning != Meaning::time || text.find(',') == std::string_view::npos)) continue;
    if (!column.is_list_of_ids()) evidence.add(column.is_length() ? read_number(text).whole() : read_number(text));
  }
  return evidence.verdict(separator);
}

}  // namespace

std::optional<char> header_separator(std::string_view line, const ColumnNames& names) {
  constexpr std::size_t max_header_size = 1 << 20;
  if (line.size() > max_header_size) return std::nullopt;
  // A title may mention one of the names, so a header has to hold two.
  const auto is_needed = [&](const std::string& name) {
    const Column column(name, names);
    return column.is_length() || column.meaning == Meaning::time;
  };
  for (const char separator : csv_separators) {
    if (std::ranges::count_if(split(line, separator), is_needed) >= 2) return separator;
  }
  return std::nullopt;
}

void read_table(Sheet& sheet, TextPlace header, char separator, const Progress& progress) {
  sheet.is_table = true;
  sheet.first_line = header.line;
  CsvReader reader(sheet.name, sheet.text, header, separator);
  for (const std::string_view name : reader.header()) {
    const Column& column = sheet.columns[sheet.add_column(name, header.line)];
    const Column& twin =
        *std::ranges::find_if(sheet.columns, [&](auto& one) { return &one == &column || one.repeats(column); });
    if (&twin != &column)
      reader.refuse(fmt::format("the columns {} and {} mean the same", excerpt(twin.name), excerpt(name)));
  }
  // Only free text can begin as a comment does.
  const auto is_data = [&](const Cells& cells) {
    return sheet.columns.front().holds_text() && !read_number(cell_for(sheet, cells, Meaning::input_length)).empty();
  };
  while (reader.next(is_data)) {
    if (sheet.rows.empty() && take_units(sheet, reader)) continue;
    if (is_total(sheet, reader.cells())) {
      sheet.notes.push_back(fmt::format("{}:{}: left out a row of totals", sheet.name, reader.line()));
      continue;
    }
    for (std::size_t i = 0; i < reader.cells().size(); ++i) {
      if (!sheet.columns[i].name.empty()) sheet.add_cell(i, reader.cells()[i]);  // pandas leaves its index unnamed
    }
    sheet.end_row(reader.line(), progress);
  }
  sheet.decimal_mark = find_decimal_mark(sheet, separator);
}

}  // namespace serve::detail::traces
