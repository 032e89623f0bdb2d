#include "src/workload/trace/sheet.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/words.hpp"
#include "src/text/unicode.hpp"

namespace serve::detail::traces {
namespace {

/// What people pass by mistake, and what to do about it.
void refuse_other_content(const Sheet& sheet) {
  constexpr auto signatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\x1f\x8b", "compressed with gzip; unpack it first"},
      {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
      {"PK\x03\x04", "a zip archive or a workbook; unpack it, or save it as CSV"},
      {"PAR1", "a Parquet file; save it as CSV or JSON Lines"},
      {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the trace itself"},
  });
  const auto refuse = [&](std::string_view cause) { throw InputError(fmt::format("{}: {}", sheet.name, cause)); };
  for (const auto& [signature, cause] : signatures) {
    if (sheet.text.starts_with(signature)) refuse(cause);
  }
  if (const std::size_t zero = sheet.text.find('\0'); zero != std::string::npos) {
    sheet.refuse(1 + std::ranges::count(std::string_view(sheet.text).substr(0, zero), '\n'),
                 "a zero byte: this is not text, or is UTF-16 with no byte-order mark; save it as UTF-8");
  }
  if (strip(sheet.text).empty()) refuse("the file is empty");
}

/// A broken first record must not pass for a title.
bool looks_like_json(std::string_view line) {
  if (line.starts_with('[')) {
    line = strip(line.substr(1));
    if (line.empty() || line == "]") return true;
  }
  return line.starts_with('{') || (line.ends_with('}') && line.find("\":") != std::string_view::npos);
}

void read_below_title(Sheet& sheet, const Progress& progress) {
  constexpr int enough_names = 2;  // A title may mention one.
  const auto is_needed = [&](std::string_view name) {
    const Column column(name, sheet.own_names);
    return column.is_length() || column.meaning == Meaning::time;
  };
  std::optional<CsvHeader> header;  // Not sought in a file that begins as JSON, whose lines may be huge.
  for (TextPlace place; place.offset < sheet.text.size() && place.line <= max_title_lines; ++place.line) {
    const std::string_view line = line_at(sheet.text, place.offset);
    if (const std::string_view content = strip(line); !content.empty() && !is_remark(content)) {
      if (looks_like_json(content)) return read_objects(sheet, place, progress);
      if (!header) header = find_header(sheet.text, is_needed, enough_names);
      if (header->known_names >= enough_names && place.line >= header->place.line) break;
    }
    place.offset += line.size() + 1;
  }
  if (!header) header = find_header(sheet.text, is_needed, enough_names);
  if (header->known_names >= enough_names) return read_table(sheet, *header, progress);
  sheet.refuse(1,
               "not a trace: found neither JSON objects nor a header with input_length, ContextTokens, Request tokens "
               "or num_prefill_tokens among its columns; --trace-columns tells other names");
}

}  // namespace

std::span<const Sheet::Cell> Sheet::cells_of(std::size_t row) const {
  return {cells.data() + (row == 0 ? 0 : rows[row - 1].end), cells.data() + rows[row].end};
}

const Column* Sheet::column_for(Meaning meaning) const {
  const auto column = std::ranges::find(columns, meaning, &Column::meaning);
  return column == columns.end() ? nullptr : &*column;
}

std::uint32_t Sheet::add_column(std::string_view column_name, std::uint32_t line) {
  if (columns.size() == max_trace_columns) refuse(line, fmt::format("more than {} columns", max_trace_columns));
  columns.emplace_back(column_name, own_names);
  return columns.size() - 1;
}

void Sheet::add_cell(std::uint32_t column, std::string_view value) {
  if (value.empty()) return;
  cells.push_back(
      {column, static_cast<std::uint32_t>(value.data() - text.data()), static_cast<std::uint32_t>(value.size())});
}

void Sheet::end_row(std::uint32_t line, const Progress& progress) {
  if (rows.size() == max_trace_rows) refuse(line, fmt::format("more than {} rows", max_trace_rows));
  rows.push_back({static_cast<std::uint32_t>(cells.size()), line});
  const std::span<const Cell> row = cells_of(rows.size() - 1);
  for (const Cell& cell : row) {
    if (columns[cell.column].meaning != Meaning::format_version) continue;
    if (parse_number(text_of(cell)) != trace_format_version) {
      refuse(line, fmt::format("format_version is {}, and this ServeLab reads version {}", excerpt(text_of(cell)),
                               trace_format_version));
    }
    if (row.size() > 1) continue;
    rows.pop_back();
    cells.pop_back();
    return;
  }
  if (progress && rows.size() % 65536 == 0 && !cells.empty()) {
    progress("reading the trace", cells.back().offset, std::ssize(text));
  }
}

void Sheet::refuse(std::uint32_t line, std::string_view cause) const {
  throw InputError(fmt::format("{}:{}: {}", name, line, cause));
}

Sheet read_sheet(std::string name, std::string text, const ColumnNames& own_names, const Progress& progress) {
  Sheet sheet{.name = std::move(name), .text = std::move(text), .own_names = own_names};
  unify_line_ends(sheet.text);
  refuse_other_content(sheet);
  read_below_title(sheet, progress);
  if (sheet.rows.empty()) throw InputError(sheet.name + ": the trace holds no requests");
  for (const auto& [ours, theirs] : own_names) {
    if (std::ranges::count(sheet.columns, plain_words(theirs), &Column::plain_name) > 0) continue;
    sheet.refuse(sheet.first_line, fmt::format("there is no column {}, which --trace-columns names{}", excerpt(theirs),
                                               sheet.is_table ? "" : "; keys within a nested object are not read"));
  }
  if (progress && sheet.rows.size() >= 65536) {
    progress("reading the trace", std::ssize(sheet.text), std::ssize(sheet.text));
  }
  return sheet;
}

void RowCounter::operator()(std::string_view bytes) {
  for (const char letter : bytes) {
    if (letter == '\n' || letter == '\r') {
      state_ = State::line_start;
    } else if (state_ != State::settled && is_digit(letter)) {
      state_ = State::settled;
      ++rows_;
    } else if (state_ == State::line_start) {
      state_ = letter == ' ' || letter == '\t' ? State::settled : State::no_digit_yet;
    }
  }
  if (rows_ > max_trace_rows) throw InputError(fmt::format("{}: more than {} rows", name_, max_trace_rows));
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 40;
  std::string shown;
  while (!text.empty() && shown.size() < longest) {
    const Utf8Step step = next_character(text);
    const bool printable = step.kind == Utf8Step::Kind::character && step.code_point >= ' ';
    shown += printable ? text.substr(0, step.length) : "?";
    text.remove_prefix(step.length);
  }
  return fmt::format("'{}{}'", shown, text.empty() ? "" : "...");
}

namespace {

/// Ids from 2^63 up wrap round, and so stay distinct.
std::optional<std::int64_t> parse_id(std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  const bool negative = text.starts_with('-');
  const char* const last = text.data() + text.size();
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data() + (negative ? 1 : 0), last, size);
  if (error != std::errc{} || end != last) return std::nullopt;
  return static_cast<std::int64_t>(negative ? -size : size);
}

bool stands_between_ids(char letter) {
  return letter == ',' || letter == ' ' || letter == ';' || letter == '"' || letter == '\n' || letter == '\t';
}

}  // namespace

std::optional<Value> Value::find(const Sheet& sheet, std::size_t row, Meaning meaning) {
  for (const Sheet::Cell& cell : sheet.cells_of(row)) {
    if (sheet.columns[cell.column].meaning == meaning) return Value(sheet, row, cell);
  }
  return std::nullopt;
}

std::string Value::text() const {
  if (!is_utf8(text_) || !is_utf8(column_->name)) refuse("is not UTF-8; save the file as UTF-8");
  return std::string(text_);
}

std::int64_t Value::whole(std::int64_t least, std::int64_t most) const {
  Readings readings = read_number(text_);
  if (readings.empty()) refuse("is not a number");
  if (sheet_->decimal_mark == DecimalMark::point && readings.by_point) readings.by_comma.reset();
  if (readings.whole().empty()) refuse("is not a whole number");
  const double value = settle(readings.whole());
  if (value < static_cast<double>(least)) refuse(fmt::format("is below the least value, {}", least));
  if (value > static_cast<double>(most)) refuse(fmt::format("is above the greatest value, {}", most));
  return static_cast<std::int64_t>(value);
}

std::optional<std::int64_t> Value::as_id() const { return parse_id(text_); }

std::vector<std::int64_t> Value::ids() const {
  std::string_view list = text_;
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
  std::vector<std::int64_t> ids;
  for (const auto* start = list.begin();
       (start = std::find_if_not(start, list.end(), stands_between_ids)) != list.end();) {
    const std::string_view word(start, std::find_if(start, list.end(), stands_between_ids));
    const std::optional<std::int64_t> id = parse_id(word);
    if (!id) refuse(fmt::format("holds {}, which is not a whole number of 64 bits", excerpt(word)));
    ids.push_back(*id);
    start = word.end();
  }
  return ids;
}

std::optional<double> Value::as_seconds(double units_per_second) const {
  constexpr double longest = 1e12;
  std::string_view number = text_;
  units_per_second = column_->units_per_second.value_or(units_per_second);
  const std::size_t unit_start = number.find_last_of("0123456789") + 1;
  if (unit_start < number.size()) {
    if (const std::optional<double> own_unit = parse_time_unit(number.substr(unit_start))) {
      units_per_second = *own_unit;
      number = strip(number.substr(0, unit_start));
    }
  }
  const Readings readings = read_number(number);
  if (readings.empty()) return std::nullopt;
  const double seconds = settle(readings) / units_per_second;
  if (seconds < 0) refuse("is negative");
  if (seconds > longest) refuse("is too large for a time");
  return seconds;
}

Duration Value::duration() const {
  const std::optional<double> seconds = as_seconds(1000);
  if (!seconds) refuse("is not a number");
  return Duration{*seconds};
}

void Value::refuse(std::string_view cause) const {
  const std::string name = excerpt(column_->name);
  sheet_->refuse(line_, fmt::format("{}: {} {}", name.substr(1, name.size() - 2), excerpt(text_), cause));
}

double Value::settle(const Readings& readings) const {
  const std::optional<double> value = readings.settle(sheet_->decimal_mark);
  if (value) return *value;
  refuse(fmt::format("could be {} or {}; write numbers with no mark between thousands, and commas between cells",
                     readings.by_point.value_or(0), readings.by_comma.value_or(0)));
}

}  // namespace serve::detail::traces
