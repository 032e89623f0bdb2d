#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "src/core/lines.hpp"
#include "src/core/words.hpp"
#include "src/workload/trace/readers.hpp"

namespace serve::detail::traces {
namespace {

constexpr std::size_t max_header_size = 1 << 20;

class TableReader {
 public:
  TableReader(Sheet& sheet, Place header, char separator)
      : sheet_(sheet), text_(sheet.text), next_(header), separator_(separator) {}

  void read(const Progress& progress) {
    read_header();
    while (next_.offset < text_.size()) {
      const std::string_view line = rest_of_line();
      if (is_remark(strip(line)) || line.find_first_not_of(" \t,;|:-=") == std::string_view::npos) {
        next_ = {next_.offset + line.size() + 1, next_.line + 1};
        continue;
      }
      split_row();
      if (!is_request()) continue;
      require_width();
      for (std::size_t i = 0; i < std::min(fields_.size(), sheet_.columns.size()); ++i) {
        if (!sheet_.columns[i].name.empty()) sheet_.add_cell(i, fields_[i]);  // pandas leaves its index unnamed
      }
      sheet_.end_row(line_, progress);
    }
  }

 private:
  std::string_view rest_of_line() const {
    const std::string_view rest = std::string_view(text_).substr(next_.offset);
    return rest.substr(0, rest.find('\n'));
  }

  bool at_field_end() const {
    return next_.offset >= text_.size() || text_[next_.offset] == separator_ || text_[next_.offset] == '\n';
  }

  void skip_spaces() {
    while (!at_field_end() && (text_[next_.offset] == ' ' || text_[next_.offset] == '\t')) {
      ++next_.offset;
    }
  }

  /// Two quotes in a row stand for one.
  std::string_view take_quoted() {
    const std::size_t start = ++next_.offset;
    std::size_t end = start;
    while (true) {
      if (next_.offset == text_.size()) sheet_.refuse(line_, "a quote is opened and never closed");
      const char letter = text_[next_.offset++];
      if (letter == '"' && text_[next_.offset] != '"') break;
      if (letter == '"') ++next_.offset;
      if (letter == '\n') ++next_.line;
      text_[end++] = letter;
    }
    skip_spaces();
    if (!at_field_end()) sheet_.refuse(line_, "a cell goes on after its closing quote");
    return {text_.data() + start, end - start};
  }

  std::string_view take_field() {
    skip_spaces();
    if (text_[next_.offset] == '"') return take_quoted();
    const std::size_t start = next_.offset;
    while (!at_field_end()) {
      ++next_.offset;
    }
    return {text_.data() + start, next_.offset - start};
  }

  void split_row() {
    line_ = next_.line;
    fields_.clear();
    do {
      if (fields_.size() > 16 * max_trace_columns) sheet_.refuse(line_, "far more cells than a table can have");
      fields_.push_back(strip(take_field()));
    } while (text_[next_.offset++] == separator_);
    ++next_.line;
    while (!fields_.empty() && fields_.back().empty()) {
      fields_.pop_back();
    }
  }

  void read_header() {
    split_row();
    for (const std::string_view name : fields_) {
      const Column column(name);
      for (const Column& earlier : sheet_.columns) {
        if (!column.repeats(earlier)) continue;
        sheet_.refuse(line_, fmt::format("the columns {} and {} mean the same", excerpt(earlier.name), excerpt(name)));
      }
      sheet_.add_column(name, line_);
    }
  }

  std::string_view field_for(Meaning meaning) const {
    const Column* column = sheet_.column_for(meaning);
    const std::size_t place = column == nullptr ? fields_.size() : column - sheet_.columns.data();
    return place < fields_.size() ? fields_[place] : std::string_view{};
  }

  /// Tables also hold empty rows, their header again where files were joined, a row of units and a row of totals.
  bool is_request() {
    if (fields_.empty()) return false;
    if (std::ranges::equal(fields_, sheet_.columns, {}, {}, &Column::name)) return false;
    if (sheet_.rows.empty() && take_units()) return false;
    const std::string_view time = field_for(Meaning::time);
    if (!time.empty() && is_digit(time.front())) return true;

    constexpr std::array<std::string_view, 4> labels{"total", "totals", "sum", "grand_total"};
    if (std::ranges::count(labels, plain_words(time.empty() ? fields_.front() : time)) == 0) return true;
    sheet_.notes.push_back(fmt::format("{}:{}: left out a row of totals", sheet_.name, line_));
    return false;
  }

  bool take_units() {
    constexpr std::array<std::string_view, 4> counts{"tokens", "token", "count", ""};  // a dash has no letters
    const std::string_view length = field_for(Meaning::input_length);
    if (length.empty() || std::ranges::count(counts, plain_words(length)) == 0) return false;
    if (std::ranges::any_of(field_for(Meaning::time), is_digit)) return false;
    for (std::size_t i = 0; i < std::min(fields_.size(), sheet_.columns.size()); ++i) {
      Column& column = sheet_.columns[i];
      if (const std::optional<double> unit = parse_time_unit(fields_[i])) {
        column.units_per_second = unit;
      } else if (column.meaning == Meaning::time && !plain_words(fields_[i]).empty() &&
                 plain_words(fields_[i]) != "utc") {
        sheet_.refuse(line_, fmt::format("{} is no unit of time: use s, ms, us or ns", excerpt(fields_[i])));
      }
    }
    return true;
  }

  void require_width() const {
    if (fields_.size() <= sheet_.columns.size()) return;
    sheet_.refuse(line_, fmt::format("{} cells under {} column names; a value that holds '{}' needs quotes",
                                     fields_.size(), sheet_.columns.size(), separator_));
  }

  Sheet& sheet_;
  std::string& text_;
  Place next_;
  char separator_;
  std::uint32_t line_ = 0;  ///< Where the row in `fields_` begins.
  std::vector<std::string_view> fields_;
};

/// Commas between cells go with a decimal point, unless times such as "0,5" show otherwise. With other separators it
/// takes a value that has one reading: 0.5 or 0,5 anywhere, or 1.234 as a length.
DecimalMark find_decimal_mark(const Sheet& sheet, char separator) {
  bool point = false;
  bool comma = false;
  for (const Sheet::Cell& cell : sheet.cells) {
    const Column& column = sheet.columns[cell.column];
    const std::string_view text = sheet.text_of(cell);
    if (separator == ',' && (column.meaning != Meaning::time || text.find(',') == std::string_view::npos)) continue;
    if (column.meaning == Meaning::hash_ids) continue;
    const Readings readings = read_number(text);
    const DecimalMark mark = (column.is_length() ? readings.whole() : readings).evidence();
    point = point || mark == DecimalMark::point;
    comma = comma || mark == DecimalMark::comma;
  }
  if (point == comma) return separator == ',' && !comma ? DecimalMark::point : DecimalMark::unknown;
  return point ? DecimalMark::point : DecimalMark::comma;
}

}  // namespace

std::optional<char> header_separator(std::string_view line) {
  if (line.size() > max_header_size) return std::nullopt;
  // A title may mention one of the names, so a header has to hold two.
  const auto is_needed = [](const std::string& name) {
    const Column column(name);
    return column.is_length() || column.meaning == Meaning::time;
  };
  for (const char separator : {',', ';', '\t', '|'}) {
    if (std::ranges::count_if(split(line, separator), is_needed) >= 2) return separator;
  }
  return std::nullopt;
}

void read_table(Sheet& sheet, Place header, char separator, const Progress& progress) {
  sheet.is_table = true;
  sheet.first_line = header.line;
  TableReader(sheet, header, separator).read(progress);
  sheet.decimal_mark = find_decimal_mark(sheet, separator);
}

}  // namespace serve::detail::traces
