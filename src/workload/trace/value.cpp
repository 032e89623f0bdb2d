#include "src/workload/trace/value.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "src/support/lines.hpp"
#include "src/text/utf8.hpp"

namespace serve::detail::traces {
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
