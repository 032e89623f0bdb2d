#pragma once
// The one reader of users' tables: traces, and the values that a paper publishes.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace serve::detail {

inline constexpr std::uint32_t max_title_lines = 100;

struct TextPlace {
  std::size_t offset = 0;
  std::uint32_t line = 1;
};

struct CsvHeader {
  TextPlace place;
  char separator = ',';
  std::ptrdiff_t known_names = 0;
  std::size_t names = 0;
};

/// The first line with `enough` known names between commas, semicolons, tabs or bars, or else the one that comes
/// nearest. A comment counts, as NumPy writes its header as one, unless it only lists the columns above the real
/// header.
CsvHeader find_header(std::string_view text, const std::function<bool(std::string_view)>& is_known,
                      std::ptrdiff_t enough);

class CsvReader {
 public:
  /// Without the spaces around each, and the empty ones at the end.
  using Cells = std::vector<std::string_view>;

  /// Reads the header. The lines of `text` end in LF, and its cells are unescaped in place.
  CsvReader(std::string name, std::string& text, const CsvHeader& header);

  /// Moves to the next row, past blank ones, rules, the header again, and comments. A row that begins as a comment does
  /// is one unless `is_data` says otherwise. False at the end. Throws InputError.
  bool next(const std::function<bool(const Cells&)>& is_data);

  const Cells& header() const { return header_; }
  const Cells& cells() const { return cells_; }
  std::uint32_t line() const { return line_; }  ///< On which the row begins.
  [[noreturn]] void refuse(std::string_view cause) const;

 private:
  /// The text of the row at `next_`, with its line end; empty if it is malformed.
  std::string_view split_row();
  void take_row();

  std::string name_;
  std::string& text_;
  char separator_;
  TextPlace next_;
  std::uint32_t line_ = 0;
  Cells header_;
  Cells cells_;
};

}  // namespace serve::detail
