#pragma once
// Dates and times of day, in the spellings that logs and spreadsheets use.

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace serve::detail::traces {

/// A date and time. 01/02/2024 has two readings, 31/01/2024 has one, and those of 2024-01-31 are equal.
struct Moment {
  /// Since 1970 in UTC; a moment that names no zone counts as UTC.
  std::optional<std::chrono::nanoseconds> day_first;
  std::optional<std::chrono::nanoseconds> month_first;
  std::optional<std::chrono::minutes> zone;  ///< Its offset from UTC, if it names one.
};

/// Nothing unless the whole text is a real date from 1970 to 2200, with four digits in its year, and perhaps a time.
std::optional<Moment> parse_moment(std::string_view written);

/// The same, for the rows of a log. Parsing takes a microsecond, and most rows share their second with the one before.
class MomentParser {
 public:
  std::optional<Moment> operator()(std::string_view written);

 private:
  std::string second_;  ///< The last text, with zeros for its fraction.
  std::optional<Moment> moment_;
};

/// `18:15:46.68`, as the time since midnight. The seconds are required, since `15:46` could also be minutes.
std::optional<std::chrono::nanoseconds> parse_clock(std::string_view written);

}  // namespace serve::detail::traces
