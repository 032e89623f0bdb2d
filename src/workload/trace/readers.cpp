// The two syntaxes of a trace: a table, and JSON objects, whose keys are the columns. Each reader fills a Sheet from
// its text, whose lines end in LF, and unescapes cells in place.

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include <fmt/format.h>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/sheet.hpp"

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

bool is_label_of_totals(std::string_view cell) {
  constexpr std::array<std::string_view, 4> labels{"total", "totals", "sum", "grand_total"};
  return !cell.empty() && !is_digit(cell.front()) && std::ranges::count(labels, plain_words(cell)) > 0;
}

double length_in(const Sheet& sheet, const Cells& cells) {
  return read_number(cell_for(sheet, cells, Meaning::input_length)).whole().settle(DecimalMark::point).value_or(0);
}

/// A tenant may be called "total" too, so a row that has a time counts only if it does add up the rows above.
bool is_total(const Sheet& sheet, const Cells& cells, double lengths_above) {
  const std::string_view time = cell_for(sheet, cells, Meaning::time);
  if (!is_label_of_totals(cells.front())) return is_label_of_totals(time);
  return time.empty() || !is_digit(time.front()) || (sheet.rows.size() > 1 && length_in(sheet, cells) == lengths_above);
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

void read_table(Sheet& sheet, const CsvHeader& header, const Progress& progress) {
  sheet.is_table = true;
  sheet.first_line = header.place.line;
  CsvReader reader(sheet.name, sheet.text, header);
  for (const std::string_view name : reader.header()) {
    const Column& column = sheet.columns[sheet.add_column(name, sheet.first_line)];
    const Column& twin =
        *std::ranges::find_if(sheet.columns, [&](auto& one) { return &one == &column || one.repeats(column); });
    if (&twin != &column)
      reader.refuse(fmt::format("the columns {} and {} mean the same", excerpt(twin.name), excerpt(name)));
  }
  // Only free text can begin as a comment does.
  const auto is_data = [&](const Cells& cells) {
    return sheet.columns.front().holds_text() && !read_number(cell_for(sheet, cells, Meaning::input_length)).empty();
  };
  const bool may_sum_times = sheet.columns.front().meaning != Meaning::time;  // Else the label stands in their place.
  double lengths = 0;
  while (reader.next(is_data)) {
    if (sheet.rows.empty() && take_units(sheet, reader)) continue;
    if (is_total(sheet, reader.cells(), lengths)) {
      sheet.notes.push_back(fmt::format("{}:{}: left out a row of totals", sheet.name, reader.line()));
      continue;
    }
    if (may_sum_times) lengths += length_in(sheet, reader.cells());
    for (std::size_t i = 0; i < reader.cells().size(); ++i) {
      if (!sheet.columns[i].name.empty()) sheet.add_cell(i, reader.cells()[i]);  // pandas leaves its index unnamed
    }
    sheet.end_row(reader.line(), progress);
  }
  sheet.decimal_mark = find_decimal_mark(sheet, header.separator);
}

namespace {

class ObjectReader {
 public:
  explicit ObjectReader(Sheet& sheet) : sheet_(sheet) {}

  void add_cells(const std::vector<JsonObjects::Member>& members, std::uint32_t line) {
    seen_.clear();
    for (const JsonObjects::Member& member : members) {
      const std::uint32_t column = column_of(decode(member.key), line);
      for (const std::uint32_t earlier : seen_) {
        if (!sheet_.columns[column].repeats(sheet_.columns[earlier])) continue;
        sheet_.refuse(line, fmt::format("the keys {} and {} mean the same", excerpt(sheet_.columns[earlier].name),
                                        excerpt(sheet_.columns[column].name)));
      }
      seen_.push_back(column);
      sheet_.add_cell(column, decode(member.value));
    }
  }

 private:
  /// A string's content, nothing for null, and any other value as it is written.
  std::string_view decode(std::string_view value) {
    if (value == "null") return {};
    if (!value.starts_with('"')) return value;
    if (value.find('\\') == std::string_view::npos) return strip(value.substr(1, value.size() - 2));
    const auto content = parse_json(value, sheet_.name).get<std::string>();
    std::ranges::copy(content, sheet_.text.begin() + (value.data() - sheet_.text.data()));
    return strip(value.substr(0, content.size()));
  }

  std::uint32_t column_of(std::string_view key, std::uint32_t line) {
    const auto known = columns_.find(key);
    if (known != columns_.end()) return known->second;
    return columns_[std::string(key)] = sheet_.add_column(key, line);
  }

  Sheet& sheet_;
  std::vector<std::uint32_t> seen_;
  std::map<std::string, std::uint32_t, std::less<>> columns_;
};

}  // namespace

void read_objects(Sheet& sheet, TextPlace start, const Progress& progress) {
  sheet.first_line = start.line;
  ObjectReader reader(sheet);
  for (JsonObjects objects(sheet.name, std::string_view(sheet.text).substr(start.offset), start.line);
       objects.next();) {
    reader.add_cells(objects.members(), objects.line());
    sheet.end_row(objects.line(), progress);
  }
}

}  // namespace serve::detail::traces
