#include "tools/study/plan/table.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "src/support/csv_reader.hpp"
#include "src/support/files.hpp"
#include "src/support/flags.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/numbers.hpp"

namespace serve::detail::studies {

std::optional<double> number_in(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
  return std::nullopt;
}

std::string text_of(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return to_text(*number);
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  return is_missing(value) ? "" : std::get<std::string>(value);
}

Value value_from(std::string_view text) {
  if (text.empty()) return {};
  if (const std::optional<double> number = parse_number(text)) return *number;
  const std::string word = lower_case(text);
  if (word == "true" || word == "false") return word == "true";
  return std::string(text);
}

Value value_or_missing(std::optional<double> number) {
  if (!number) return {};
  return *number;
}

std::string column_name(std::string_view name) {
  std::string column = canonical_name(name);
  std::ranges::replace(column, '-', '_');
  return column;
}

const Value& Table::at(std::size_t row, const std::string& column) const {
  static const Value nothing;
  const auto place = places_.find(column);
  return place == places_.end() || place->second >= rows_[row].size() ? nothing : rows_[row][place->second];
}

Record Table::row(std::size_t row) const {
  Record record;
  for (const std::string& column : columns_) {
    record.emplace_back(column, at(row, column));
  }
  return record;
}

std::size_t Table::add_row(const Record& record) {
  const std::size_t row = rows_.size();
  rows_.emplace_back().reserve(columns_.size());
  for (const auto& [column, value] : record) {
    if (is_missing(at(row, column))) set(row, column, value);
  }
  return row;
}

void Table::set(std::size_t row, const std::string& column, Value value) {
  const auto [place, is_new] = places_.try_emplace(column, columns_.size());
  if (is_new) columns_.push_back(column);
  std::vector<Value>& cells = rows_[row];
  if (place->second >= cells.size()) cells.resize(place->second + 1);
  cells[place->second] = std::move(value);
}

void Table::tell_spellings_apart(const std::string& column) {
  std::unordered_map<std::string, std::string> spellings;
  for (std::size_t row = 0; row < size(); ++row) {
    const std::string text = text_of(at(row, column));
    if (spellings.try_emplace(canonical_name(text), text).first->second != text) spelt_exactly_.insert(column);
  }
}

const std::vector<std::string>& detail_names() {
  static const std::vector<std::string> names{"requests", "tokens",    "over_time", "series",    "tenant",
                                              "tier",     "priority",  "group",     "positions", "attention",
                                              "windows",  "questions", "replica",   "jobs"};
  return names;
}

bool needs_saved_details(const std::string& name) { return name == "requests" || name == "tokens" || name == "jobs"; }

bool is_of_quality(const std::string& name) {
  return name == "positions" || name == "attention" || name == "windows" || name == "questions";
}

bool is_grouping(const std::string& name) {
  return name == "tenant" || name == "tier" || name == "priority" || name == "group" || name == "replica";
}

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

/// In a table of runs a misspelt flag must not pass for a remark, as the run would then take that flag's default.
static void refuse_unread_columns(const CsvReader& reader, const Names& header, const Names& read, const Names& flags) {
  for (const std::string& name : header) {
    const bool is_remark = name.empty() || name == "id" || name.starts_with("note") || name.ends_with("_ms");
    if (is_remark || std::ranges::count(read, name) > 0) continue;
    reader.refuse(fmt::format("the column '{}' is no flag and no figure; a remark's has to begin with 'note'{}", name,
                              is_near_any(name, flags) ? ". " + unknown_name("flag", name, flags) : ""));
  }
}

PublishedTable read_published_table(std::string text, const Origin& start, Names wanted, const Names& optional) {
  unify_line_ends(text);
  const auto is_wanted = [&](std::string_view cell) {
    return std::ranges::count(wanted, as_column_name(cell)) + std::ranges::count(optional, as_column_name(cell)) > 0;
  };
  CsvHeader found = find_header(text, is_wanted, std::ssize(std::set(wanted.begin(), wanted.end())));
  if (found.names == 0) start.refuse("the table is empty");
  found.place.line += start.line - 1;
  CsvReader reader(start.file, text, found);
  Names header(reader.header().size());
  std::ranges::transform(reader.header(), header.begin(), as_column_name);
  const auto is_there = [&](const std::string& name) { return std::ranges::count(header, name) > 0; };
  Names absent;
  if (!optional.empty() && std::ranges::any_of(wanted, is_there)) {
    std::ranges::remove_copy_if(wanted, std::back_inserter(absent), is_there);
    std::erase_if(wanted, std::not_fn(is_there));
  }
  std::ranges::copy_if(optional, std::back_inserter(wanted), is_there);
  if (!optional.empty()) refuse_unread_columns(reader, header, wanted, optional);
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
    std::ranges::for_each(absent, [&](const std::string& name) { table.values.set(row, name, {}); });
    for (const std::string& name : wanted) {
      const std::string_view cell = cells[std::ranges::find(header, name) - header.begin()];
      table.values.set(row, name, read_cell(cell, evidence.verdict(found.separator), {start.file, table.lines[row]}));
    }
  }
  return table;
}

}  // namespace serve::detail::studies
