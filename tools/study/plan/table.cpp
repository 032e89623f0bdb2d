#include "tools/study/plan/table.hpp"

#include <algorithm>

#include "src/support/flags.hpp"
#include "src/support/words.hpp"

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
  static const std::vector<std::string> names{"requests", "tokens", "over_time", "series",    "tenant",  "tier",
                                              "priority", "group",  "positions", "attention", "windows", "questions"};
  return names;
}

bool needs_saved_details(const std::string& name) { return name == "requests" || name == "tokens"; }

bool is_of_quality(const std::string& name) {
  return name == "positions" || name == "attention" || name == "windows" || name == "questions";
}

bool is_grouping(const std::string& name) {
  return name == "tenant" || name == "tier" || name == "priority" || name == "group";
}

}  // namespace serve::detail::studies
