#include "src/workload/trace/dates.hpp"

#include <algorithm>
#include <sstream>

// g++ 12 does not see that the library reads a number only if it has parsed one.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <date/date.h>
#pragma GCC diagnostic pop

#include "src/support/words.hpp"
#include "src/workload/trace/numbers.hpp"

namespace serve::detail::traces {
namespace {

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

std::optional<nanoseconds> take_time(std::string_view& text) {
  std::optional<nanoseconds> time = take_by<std::chrono::seconds>(text, {"%H:%M:%S", "%H%M%S"});
  if (const auto minute = time ? std::nullopt : take_by<std::chrono::minutes>(text, {"%H:%M:60"})) {
    time = *minute + std::chrono::minutes{1};  // A leap second, which the library refuses.
  }
  if (time && (take_word(text, ".") || take_word(text, ","))) *time += take_fraction(text);
  if (!time) time = take_by<std::chrono::minutes>(text, {"%H:%M"});
  take_word(text, "\u202f");
  const bool afternoon = take_word(text, "pm");
  if (!time || (!afternoon && !take_word(text, "am"))) return time;
  const auto hour = floor<std::chrono::hours>(*time);
  return hour.count() >= 1 && hour.count() <= 12 ? std::optional(*time - hour + date::make24(hour, afternoon))
                                                 : std::nullopt;
}

}  // namespace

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

std::optional<nanoseconds> parse_clock(std::string_view written) {
  if (std::ranges::count(written, ':') != 2) return std::nullopt;
  const std::string lower = lower_case(written);
  std::string_view text = lower;
  const std::optional<nanoseconds> time = take_time(text);
  return text.empty() ? time : std::nullopt;
}

}  // namespace serve::detail::traces
