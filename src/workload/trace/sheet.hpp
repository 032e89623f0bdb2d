#pragma once
// A trace as rows of named cells, which is all that a table and a run of JSON objects have in common. Cells point into
// the file's text, so a window can be cut from tens of millions of rows.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/core/types.hpp>

#include "src/support/csv_reader.hpp"
#include "src/workload/trace/numbers.hpp"

namespace serve::detail::traces {

enum class TraceFormat { native, azure, burstgpt, bailian, sharegpt, vidur };

enum class Meaning {
  time,
  input_length,
  output_length,
  hash_ids,
  block_hash_ids,  ///< Vidur's, which go on through the output.
  hash_block_size,
  input_token_ids,
  output_token_ids,
  priority,
  tenant,
  max_tokens,
  length_hint,
  slo_ttft,
  slo_tpot,
  slo_e2el,
  conversation,
  turn,
  after,
  delay,
  cache_salt,
  format_version,
  chat_id,
  parent_chat_id,
  messages,
  total_length,  ///< BurstGPT and Vidur have it. It would tell every policy the true length of the output.
  attribute,
};

/// For each of our names that a file does not use, its own.
using ColumnNames = std::map<std::string, std::string>;

struct Column {
  /// Letter case, spaces and punctuation do not matter, and a time may name its unit: `timestamp (s)`, `delay_ms`.
  explicit Column(std::string_view written, const ColumnNames& own_names = {});

  std::string name;        ///< As written.
  std::string plain_name;  ///< Its plain_words.
  Meaning meaning = Meaning::attribute;
  std::optional<TraceFormat> format;       ///< The format that this name gives away.
  std::optional<double> units_per_second;  ///< If the name settles it.
  bool counts_seconds = false;             ///< By custom, where nothing settles it.
  bool is_hindsight = false;               ///< As an attribute, it tells how the request or its job went on.

  bool is_length() const { return meaning == Meaning::input_length || meaning == Meaning::output_length; }
  bool is_list_of_ids() const {
    return meaning == Meaning::hash_ids || meaning == Meaning::block_hash_ids || meaning == Meaning::input_token_ids ||
           meaning == Meaning::output_token_ids;
  }
  bool holds_text() const {
    return meaning == Meaning::attribute || meaning == Meaning::tenant || meaning == Meaning::conversation ||
           meaning == Meaning::cache_salt;
  }
  /// Whether one row cannot have both.
  bool repeats(const Column& other) const {
    return meaning == other.meaning && (meaning != Meaning::attribute || (name == other.name && !name.empty()));
  }
};

/// In lower case, with `_` between words and no other punctuation.
std::string plain_words(std::string_view written);

/// 1000 for "ms", and so on, from nanoseconds to seconds.
std::optional<double> parse_time_unit(std::string_view word);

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

// The two syntaxes of a trace. Each reader fills a Sheet from its text, whose lines end in LF, and unescapes cells in
// place.

void read_table(Sheet& sheet, const CsvHeader& header, const Progress& progress);

/// Reads JSON objects: one a line, spread over lines, or in an array.
void read_objects(Sheet& sheet, TextPlace start, const Progress& progress);

/// One cell, read as what it should be. A mistake throws InputError with the file, line, column, value and cause.
class Value {
 public:
  Value(const Sheet& sheet, std::size_t row, const Sheet::Cell& cell)
      : sheet_(&sheet), column_(&sheet.columns[cell.column]), text_(sheet.text_of(cell)), line_(sheet.rows[row].line) {}

  /// Nothing if the row has no such cell, or it is empty.
  static std::optional<Value> find(const Sheet& sheet, std::size_t row, Meaning meaning);

  const Column& column() const { return *column_; }
  std::string_view written() const { return text_; }

  std::string text() const;
  std::int64_t whole(std::int64_t least, std::int64_t most) const;
  /// A whole number of up to 64 bits in plain digits, which no double could hold exactly.
  std::optional<std::int64_t> as_id() const;
  /// `[1, 2, 3]`; the brackets are optional, and spaces or semicolons may stand for the commas.
  std::vector<std::int64_t> ids() const;
  /// Seconds, from a number that is not negative. Its unit is its own, or its column's, or else the one given here.
  /// Nothing if it is no number.
  std::optional<double> as_seconds(double units_per_second) const;
  /// As above, in milliseconds by default, and required.
  Duration duration() const;

  [[noreturn]] void refuse(std::string_view cause) const;

 private:
  double settle(const Readings& readings) const;

  const Sheet* sheet_;
  const Column* column_;
  std::string_view text_;
  std::uint32_t line_;
};

}  // namespace serve::detail::traces
