#pragma once
// Numbers as spreadsheets write them: 1,234.5 and 1.234,5 and 1 234,5.

#include <optional>
#include <string_view>

namespace serve::detail::traces {

enum class DecimalMark { unknown, point, comma };

/// What a text is worth under each decimal mark, the other mark then standing between thousands.
struct Readings {
  std::optional<double> by_point;
  std::optional<double> by_comma;

  bool empty() const { return !by_point && !by_comma; }
  /// Without the readings that have a fraction.
  Readings whole() const;
  /// The only reading, or else the one under `mark`. Nothing if the mark is needed and unknown.
  std::optional<double> settle(DecimalMark mark) const;
};

/// Gathers what a table's values prove about its decimal mark.
struct DecimalMarkEvidence {
  bool point = false;
  bool comma = false;

  void add(const Readings& readings) {
    point = point || (readings.by_point && !readings.by_comma);
    comma = comma || (readings.by_comma && !readings.by_point);
  }
  /// Commas between cells go with a decimal point, unless a value shows otherwise.
  DecimalMark verdict(char separator) const {
    if (point == comma) return separator == ',' && !comma ? DecimalMark::point : DecimalMark::unknown;
    return point ? DecimalMark::point : DecimalMark::comma;
  }
};

/// Only finite values are readings.
Readings read_number(std::string_view text);

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

}  // namespace serve::detail::traces
