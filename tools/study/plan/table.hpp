#pragma once
// Rows of values under named columns: a study's runs, its points, and published figures.

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include <serve/core/error.hpp>

namespace serve::detail::studies {

/// Where something was written, kept so that a mistake which shows later can still be named by file and line.
struct Origin {
  std::string file;
  int line = 0;  ///< 0 for the command line.

  [[noreturn]] void refuse(std::string_view cause) const {
    throw InputError(file + (line > 0 ? ":" + std::to_string(line) : "") + ": " + std::string(cause));
  }

  /// Calls `action`, and puts this place before the cause of an InputError.
  template <class Action>
  auto blame(const Action& action) const {
    try {
      return action();
    } catch (const InputError& error) {
      refuse(error.what());
    }
  }
};

/// Missing by default.
using Value = std::variant<std::monostate, bool, double, std::string>;

inline bool is_missing(const Value& value) { return std::holds_alternative<std::monostate>(value); }
/// True and false count as 1 and 0.
std::optional<double> number_in(const Value& value);
/// Loses no digit. Empty for a missing value.
std::string text_of(const Value& value);
/// A number or a truth if `text` reads as one, and missing if it is empty.
Value value_from(std::string_view text);
Value value_or_missing(std::optional<double> number);

/// A column's name as it is stored and compared: in lower case, with `_` for `-`.
std::string column_name(std::string_view name);

/// One row on its own.
using Record = std::vector<std::pair<std::string, Value>>;

class Table {
 public:
  std::size_t size() const { return rows_.size(); }
  /// In the order of their first use.
  const std::vector<std::string>& columns() const { return columns_; }
  bool has(const std::string& column) const { return places_.contains(column); }
  /// Missing if there is no such column.
  const Value& at(std::size_t row, const std::string& column) const;
  Record row(std::size_t row) const;

  /// Returns its number. Of two values under one name, the first holds.
  std::size_t add_row(const Record& record = {});
  void set(std::size_t row, const std::string& column, Value value);

  /// Text is compared whatever its letter case. This ends that for a column in which it would join two values.
  void tell_spellings_apart(const std::string& column);
  bool spelling_matters(const std::string& column) const { return spelt_exactly_.contains(column); }

 private:
  std::vector<std::string> columns_;
  std::set<std::string> spelt_exactly_;
  std::unordered_map<std::string, std::size_t> places_;
  std::vector<std::vector<Value>> rows_;  ///< A row may end before the last column.
};

/// The tables within a run, such as `tokens` and `over_time`.
const std::vector<std::string>& detail_names();
bool needs_saved_details(const std::string& name);
/// Whether the table is in the result of a measurement of quality.
bool is_of_quality(const std::string& name);
/// Whether it has a row for each tenant, tier or the like, which the column of the same name tells apart.
bool is_grouping(const std::string& name);

inline constexpr std::int64_t max_published_size = 4 << 20;
inline constexpr std::size_t max_published_rows = 10'000;

struct PublishedTable {
  Table values;
  std::vector<int> lines;  ///< Of each row.
};

/// Keeps only the `wanted` columns, whose header may lie below a title. Commas, semicolons, tabs or bars may part the
/// cells, and a number may have a decimal comma or separators of thousands. Throws InputError with the line. The
/// `optional` columns are kept too, if it has them. With those, one of the wanted is enough, and the others are empty.
PublishedTable read_published_table(std::string text, const Origin& start, std::vector<std::string> wanted,
                                    const std::vector<std::string>& optional = {});

}  // namespace serve::detail::studies
