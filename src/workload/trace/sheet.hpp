#pragma once
// A trace as rows of named cells, which is all that a table and a run of JSON objects have in common. Cells point into
// the file's text, so a window can be cut from tens of millions of rows.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/core/types.hpp>

#include "src/workload/trace/columns.hpp"
#include "src/workload/trace/numbers.hpp"

namespace serve::detail::traces {

/// Offsets and line numbers fit in 32 bits, even after conversion from UTF-16.
inline constexpr Bytes max_trace_size = Bytes{2} << 30;
inline constexpr std::size_t max_trace_rows = 50'000'000;
inline constexpr std::size_t max_trace_columns = 1000;

struct Sheet {
  /// Only cells that hold something are kept.
  struct Cell {
    std::uint32_t column;
    std::uint32_t offset;
    std::uint32_t size;
  };
  struct Row {
    std::uint32_t end;  ///< Its cells run up to here, from where the last row's ended.
    std::uint32_t line;
  };

  std::string name;  ///< What messages call the file.
  std::string text;
  ColumnNames own_names;
  std::vector<Column> columns;
  std::vector<Cell> cells;
  std::vector<Row> rows;
  std::uint32_t first_line = 1;  ///< Of the header, or of the first object.
  bool is_table = false;
  DecimalMark decimal_mark = DecimalMark::point;
  std::vector<std::string> notes;

  std::span<const Cell> cells_of(std::size_t row) const;
  std::string_view text_of(const Cell& cell) const { return {text.data() + cell.offset, cell.size}; }
  /// Null if no column has that meaning.
  const Column* column_for(Meaning meaning) const;

  /// For the readers. `value` is a part of `text`.
  std::uint32_t add_column(std::string_view column_name, std::uint32_t line);
  void add_cell(std::uint32_t column, std::string_view value);
  /// Makes a row of the cells added since the last one, unless all it does is state the format's version.
  void end_row(std::uint32_t line, const Progress& progress);

  /// Throws InputError.
  [[noreturn]] void refuse(std::uint32_t line, std::string_view cause) const;
};

/// Finds the table or the JSON objects in `text`, below any title. Throws InputError.
Sheet read_sheet(std::string name, std::string text, const ColumnNames& own_names, const Progress& progress);

/// Takes a file piece by piece, and refuses one of too many rows before it is held in memory. It counts the lines that
/// have a digit and are not indented, so JSON that is spread over lines is left to Sheet::end_row.
class RowCounter {
 public:
  explicit RowCounter(std::string name) : name_(std::move(name)) {}
  void operator()(std::string_view bytes);

 private:
  enum class State { line_start, no_digit_yet, settled };

  std::string name_;
  State state_ = State::line_start;
  std::size_t rows_ = 0;
};

/// In quotes, cut short and on one line, for a message.
std::string excerpt(std::string_view text);

}  // namespace serve::detail::traces
