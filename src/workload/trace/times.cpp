#include <algorithm>
#include <bitset>
#include <chrono>
#include <cmath>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include <fmt/format.h>

// For %S the library rounds a number that it may not have read. No format here has that.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <date/date.h>
#pragma GCC diagnostic pop

#include <charconv>

#include "src/support/words.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/numbers.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {
namespace {

/// A date and time. 01/02/2024 has two readings, 31/01/2024 has one, and those of 2024-01-31 are equal.
struct Moment {
  /// Since 1970 in UTC; a moment that names no zone counts as UTC.
  std::optional<std::chrono::nanoseconds> day_first;
  std::optional<std::chrono::nanoseconds> month_first;
  std::optional<std::chrono::minutes> zone;  ///< Its offset from UTC, if it names one.
};

/// The same, for the rows of a log. Parsing takes a microsecond, and most rows share their second with the one before.
class MomentParser {
 public:
  std::optional<Moment> operator()(std::string_view written);

 private:
  std::string second_;  ///< The last text, with zeros for its fraction.
  std::optional<Moment> moment_;
};

using std::chrono::nanoseconds;

/// Reads the front of `text` by the first of the formats that fits, and takes that away.
template <class T>
std::optional<T> take_by(std::string_view& text, std::initializer_list<const char*> formats) {
  thread_local std::istringstream stream;  // Making one takes longer than parsing.
  for (const char* format : formats) {
    stream.clear();
    stream.str(std::string(text));
    T value{};
    if (!date::from_stream(stream, format, value)) continue;
    if constexpr (std::same_as<T, date::year_month_day>) {
      if (value.year() < date::year{1970} || value.year() > date::year{2200}) continue;
    }
    text.remove_prefix(stream.eof() ? text.size() : static_cast<std::size_t>(stream.tellg()));
    return value;
  }
  return std::nullopt;
}

bool take_word(std::string_view& text, std::string_view word) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

/// The date at the front of `text`, in which a space stands for any mark between its parts.
Moment take_date(std::string_view& text, bool is_dotted) {
  const auto take = [](std::string_view& from, std::initializer_list<const char*> formats) {
    const auto day = take_by<date::year_month_day>(from, formats);
    return day ? std::optional<nanoseconds>(date::sys_days(*day).time_since_epoch()) : std::nullopt;
  };
  if (!text.empty() && !is_digit(text.front())) take_by<date::weekday>(text, {"%a "});
  if (const auto day = take(text, {"%Y %m %d", "%Y %b %d", "%b %d %Y", "%d %b %Y"})) return {day, day};
  std::string_view other = text;
  const auto day_first = take(text, {"%d %m %Y"});
  const auto month_first = is_dotted ? day_first : take(other, {"%m %d %Y"});  // Dots never have the month first.
  if (!day_first) text = other;
  return {day_first, month_first};
}

nanoseconds take_fraction(std::string_view& text) {
  nanoseconds fraction{};
  for (nanoseconds unit{100'000'000}; !text.empty() && is_digit(text.front()); unit /= 10, text.remove_prefix(1)) {
    fraction += unit * (text.front() - '0');
  }
  return fraction;
}

/// `format` ends before the seconds, of which the library refuses a leap second's 60.
std::optional<nanoseconds> take_to_second(std::string_view& text, const char* format) {
  std::string_view rest = text;
  const auto minute = take_by<std::chrono::minutes>(rest, {format});
  unsigned second = 0;
  const auto [end, error] = std::from_chars(rest.begin(), rest.substr(0, 2).end(), second);
  if (!minute || error != std::errc{} || second > 60) return std::nullopt;
  text = {end, rest.end()};
  return *minute + std::chrono::seconds(second);
}

std::optional<nanoseconds> take_time(std::string_view& text) {
  std::optional<nanoseconds> time = take_to_second(text, "%H:%M:");
  if (!time) time = take_to_second(text, "%H%M");
  if (time && (take_word(text, ".") || take_word(text, ","))) *time += take_fraction(text);
  if (!time) time = take_by<std::chrono::minutes>(text, {"%H:%M"});
  take_word(text, "\u202f");
  const bool afternoon = take_word(text, "pm");
  if (!time || (!afternoon && !take_word(text, "am"))) return time;
  const auto hour = floor<std::chrono::hours>(*time);
  return hour.count() >= 1 && hour.count() <= 12 ? std::optional(*time - hour + date::make24(hour, afternoon))
                                                 : std::nullopt;
}

/// Nothing unless the whole text is a real date from 1970 to 2200, with four digits in its year, and perhaps a time.
std::optional<Moment> parse_moment(std::string_view written) {
  const std::string lower = lower_case(written);
  std::string spaced = lower;
  std::ranges::replace_if(
      spaced, [](char mark) { return mark == '-' || mark == '/' || mark == '.' || mark == ','; }, ' ');
  std::string_view text = spaced;
  Moment moment = take_date(text, lower.find('.') <= 2);
  if (!moment.day_first && !moment.month_first) return std::nullopt;
  if (text.empty()) return moment;

  text = std::string_view(lower).substr(lower.size() - text.size());
  const std::size_t gap = text.find_first_not_of("t_, ");
  if (gap == 0 || gap == std::string_view::npos) return std::nullopt;
  text.remove_prefix(gap);
  const std::optional<nanoseconds> time = take_time(text);
  if (take_word(text, "z") || take_word(text, "utc") || take_word(text, "gmt")) moment.zone.emplace(0);
  if (const bool behind = take_word(text, "-"); behind || take_word(text, "+")) {
    moment.zone = take_by<std::chrono::minutes>(text, {"%H:%M", "%H%M", "%H"});
    if (!moment.zone || *moment.zone >= std::chrono::hours{15}) return std::nullopt;
    *moment.zone *= behind ? -1 : 1;
    take_word(text, "utc");
  }
  if (!time || !text.empty()) return std::nullopt;
  for (std::optional<nanoseconds>* reading : {&moment.day_first, &moment.month_first}) {
    if (*reading) **reading += *time - moment.zone.value_or(std::chrono::minutes{0});
  }
  return moment;
}

std::optional<Moment> MomentParser::operator()(std::string_view written) {
  const std::size_t point = written.find('.', written.find(':'));
  std::string_view rest = written.substr(point == std::string_view::npos ? written.size() : point + 1);
  const std::size_t start = written.size() - rest.size();
  const nanoseconds fraction = take_fraction(rest);
  std::string second(written);
  std::fill(second.begin() + start, second.end() - rest.size(), '0');
  if (second != second_) moment_ = parse_moment(second_ = second);
  std::optional<Moment> moment = moment_;
  if (moment && moment->day_first) *moment->day_first += fraction;
  if (moment && moment->month_first) *moment->month_first += fraction;
  return moment;
}

/// `18:15:46.68`, as the time since midnight. The seconds are required, since `15:46` could also be minutes.
std::optional<nanoseconds> parse_clock(std::string_view written) {
  if (std::ranges::count(written, ':') != 2) return std::nullopt;
  const std::string lower = lower_case(written);
  std::string_view text = lower;
  const std::optional<nanoseconds> time = take_time(text);
  return text.empty() ? time : std::nullopt;
}

using std::chrono::nanoseconds;
using Times = std::vector<std::optional<double>>;

/// September 2001 as a Unix time. No trace runs for so long, so a number of seconds past it is a date.
constexpr double first_unix_time = 1e9;

/// Calls `visit` with the number and the time of each row that has one.
template <class Visit>
void for_each_time(const Sheet& sheet, const Visit& visit) {
  for (std::size_t row = 0; row < sheet.rows.size(); ++row) {
    if (const std::optional<Value> time = Value::find(sheet, row, Meaning::time)) visit(row, *time);
  }
}

std::optional<Moment> as_moment(const Value& time) {
  // 20240512 and 2024.0512 are numbers.
  return read_number(time.written()).empty() ? parse_moment(time.written()) : std::nullopt;
}

/// Gathers what a column's dates show about the order of day and month, and about the zone.
class Calendar {
 public:
  void add(const Value& time, const Moment& moment) {
    day_first_ = day_first_ && moment.day_first;
    month_first_ = month_first_ && moment.month_first;
    if (!day_first_ && !month_first_) time.refuse("has day and month the other way round from an earlier date");
    if (moment.day_first && moment.month_first) {
      // The order does not matter while both readings keep all the dates equally far apart.
      const nanoseconds shift = *moment.day_first - *moment.month_first;
      if (first_shift_.value_or(shift) != shift && !doubtful_) doubtful_ = time;
      first_shift_ = first_shift_.value_or(shift);
    }
    has_offset_ = has_offset_ || (moment.zone && moment.zone->count() != 0);
    if (!moment.zone && !without_zone_) without_zone_ = time;
  }

  /// Throws InputError if the column leaves its times in doubt.
  bool puts_day_first() const {
    if (day_first_ && month_first_ && doubtful_) {
      doubtful_->refuse("could have the day or the month first; write dates as 2024-01-31");
    }
    if (has_offset_ && without_zone_) without_zone_->refuse("names no time zone, though other rows do");
    return day_first_;
  }

 private:
  bool day_first_ = true;  ///< Whether every date so far can be read that way.
  bool month_first_ = true;
  bool has_offset_ = false;
  std::optional<nanoseconds> first_shift_;
  std::optional<Value> doubtful_;
  std::optional<Value> without_zone_;
};

Times read_dates(const Sheet& sheet) {
  Calendar calendar;
  MomentParser parse;
  std::vector<nanoseconds> day_first(sheet.rows.size(), nanoseconds::max());  // max: the row has no time
  std::vector<nanoseconds> month_first = day_first;
  for_each_time(sheet, [&](std::size_t row, const Value& time) {
    const std::optional<Moment> moment = parse(time.written());
    if (!moment) time.refuse("is not a date and time such as 2024-01-31 18:15:46.68");
    calendar.add(time, *moment);
    day_first[row] = moment->day_first.value_or(nanoseconds{});
    month_first[row] = moment->month_first.value_or(nanoseconds{});
  });

  const std::vector<nanoseconds>& dates = calendar.puts_day_first() ? day_first : month_first;
  const nanoseconds earliest = std::ranges::min(dates);
  Times times(dates.size());
  for (std::size_t row = 0; row < dates.size(); ++row) {
    if (dates[row] != nanoseconds::max()) times[row] = seconds(Duration{dates[row] - earliest});
  }
  return times;
}

/// What a column's numbers with no unit of their own look like.
struct BareTimes {
  std::optional<Value> first;
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  std::bitset<64> powers_of_ten;  ///< Those that the numbers have.
  double count = 0;
  bool have_fractions = false;

  explicit BareTimes(const Sheet& sheet) {
    for_each_time(sheet, [&](std::size_t /*row*/, const Value& time) {
      const std::optional<double> number = read_number(time.written()).settle(sheet.decimal_mark);
      if (!number || time.column().units_per_second) return;
      if (!first) first = time;
      least = std::min(least, *number);
      most = std::max(most, *number);
      powers_of_ten.set(static_cast<std::size_t>(std::log10(std::clamp(*number, 1.0, 1e63))));
      have_fractions = have_fractions || *number != std::floor(*number);
      ++count;
    });
  }

  /// A trace that merely runs for so long also has times of a tenth or a hundredth of that. A stray 0 does not count.
  std::optional<double> unix_unit() const {
    for (const int digits : {0, 3, 6, 9}) {
      const double unit = std::pow(10, digits);
      if (most / unit < first_unix_time || most / unit >= 5 * first_unix_time) continue;
      if (!powers_of_ten[digits + 7] && !powers_of_ten[digits + 8]) return unit;
    }
    return std::nullopt;
  }

  /// A spreadsheet counts days from 1900.
  const char* hint_at_days() const {
    return least > 36'500 && most < 73'000 ? ", or save a spreadsheet's days as dates with seconds" : "";
  }

  /// As milliseconds they would be over 100 requests a second. Whole numbers are what milliseconds usually are, so
  /// those have to be over 400 a second, and more than a hand-written few.
  bool look_like_seconds() const {
    const double span = most - least;
    return span > 0 && (have_fractions ? span < 10 * (count - 1) : span < 2.5 * (count - 1) && span >= 8);
  }
};

/// How many of the numbers that state no unit make a second.
double unit_of_times(const Sheet& sheet, TraceFormat format, const WorkloadOptions& options) {
  const Column& column = *sheet.column_for(Meaning::time);
  const bool is_ours = format == TraceFormat::native && !column.counts_seconds;
  const bool has_version = sheet.column_for(Meaning::format_version) != nullptr;
  const std::optional<double> stated =
      is_ours && has_version ? column.units_per_second.value_or(1000) : column.units_per_second;
  if (const std::optional<double> given = parse_time_unit(options.trace.time_unit)) {
    if (stated && stated != given)
      sheet.refuse(sheet.first_line, "the file states another unit than --trace-time-unit");
    return *given;
  }
  if (stated) return *stated;

  const BareTimes times(sheet);
  if (const std::optional<double> unit = times.unix_unit()) return *unit;
  if (times.first && format == TraceFormat::azure) {
    times.first->refuse(
        fmt::format("is a number where a date belongs; give its unit with --trace-time-unit{}", times.hint_at_days()));
  }
  const bool only_order_counts = options.request_rate && options.trace.start == 0 && !options.trace.end;
  if (is_ours && !only_order_counts && times.look_like_seconds()) {
    sheet.refuse(sheet.first_line,
                 fmt::format("{} requests lie within {:g} of time, which could be seconds or milliseconds; "
                             "give --trace-time-unit s or ms{}",
                             times.count, times.most - times.least, times.hint_at_days()));
  }
  return is_ours ? 1000 : 1;
}

Times read_numbers(const Sheet& sheet, TraceFormat format, double units_per_second) {
  constexpr double half_a_day = 12 * 3600;
  Times times(sheet.rows.size());
  double earliest = std::numeric_limits<double>::infinity();
  double last_clock = 0;
  for_each_time(sheet, [&](std::size_t row, const Value& time) {
    std::optional<double> second;
    if (const std::optional<nanoseconds> clock = parse_clock(time.written())) {
      second = seconds(Duration{*clock});
      if (*second < last_clock - half_a_day) time.refuse("may be on the next day; give the dates too");
      last_clock = *second;
    } else {
      second = time.as_seconds(units_per_second);
    }
    if (!second && as_moment(time)) time.refuse("is a date, but the first row's time is not");
    if (!second) time.refuse("is neither a number nor a date and time such as 2024-01-31 18:15:46.68");
    // A spreadsheet saves a long number as it shows it, in six digits: 1.70016E+12.
    if (*second >= first_unix_time && time.written().find("E+") <= 7)
      time.refuse("is a Unix time that has been rounded");
    times[row] = second;
    earliest = std::min(earliest, *second);
  });

  if (format == TraceFormat::azure || format == TraceFormat::burstgpt || earliest >= first_unix_time) {
    for (std::optional<double>& time : times) {
      if (time) *time -= earliest;
    }
  }
  return times;
}

/// Logs write 0 or 1970 for a time that they do not know.
Times refusing_strays(const Sheet& sheet, Times times) {
  constexpr double twenty_years = 20 * 365.25 * 86'400;
  const double latest = std::ranges::max(times).value_or(0);
  for (std::size_t row = 0; row < times.size(); ++row) {
    if (latest - times[row].value_or(latest) <= twenty_years) continue;
    if (const std::optional<Value> time = Value::find(sheet, row, Meaning::time))
      time->refuse("is over 20 years before another row's time");
  }
  return times;
}

/// A spreadsheet saves a date as it shows it, which is often without seconds.
bool has_lost_seconds(const Times& times) {
  const auto is_whole_minute = [](std::optional<double> time) { return std::fmod(time.value_or(0), 60) == 0; };
  const double minutes = 1 + std::ranges::max(times).value_or(0) / 60;
  return static_cast<double>(times.size()) > 5 * minutes && std::ranges::all_of(times, is_whole_minute);
}

}  // namespace

Times read_times(Sheet& sheet, TraceFormat format, const WorkloadOptions& options) {
  for (std::size_t row = 0; row < sheet.rows.size(); ++row) {
    const std::optional<Value> first = Value::find(sheet, row, Meaning::time);
    if (!first) continue;
    if (!as_moment(*first))
      return refusing_strays(sheet, read_numbers(sheet, format, unit_of_times(sheet, format, options)));
    if (!options.trace.time_unit.empty()) first->refuse("is a date, which --trace-time-unit cannot act on");
    Times times = refusing_strays(sheet, read_dates(sheet));
    if (has_lost_seconds(times))
      sheet.notes.push_back(sheet.name + ": all times are whole minutes apart, so requests come in bursts");
    return times;
  }
  return Times(sheet.rows.size());
}

}  // namespace serve::detail::traces
