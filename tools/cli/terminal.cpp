#include "tools/cli/terminal.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include <serve/core/types.hpp>

namespace serve::detail {
namespace {

bool bar_is_shown = false;

void erase_bar() {
  if (std::exchange(bar_is_shown, false)) std::fputs("\r\033[K", stderr);
}

std::string time_left(Duration time) {
  if (seconds(time) < 90) return fmt::format("{:.0f} s", seconds(time));
  return seconds(time) < 5400 ? fmt::format("{:.0f} min", seconds(time) / 60)
                              : fmt::format("{:.1f} h", seconds(time) / 3600);
}

class ProgressLine {
 public:
  void operator()(std::string_view what, std::int64_t done, std::int64_t total) {
    const Clock::time_point now = Clock::now();
    if (what != what_) {
      what_ = what;
      began_ = now;
      done_at_first_ = done;
      next_ = now + std::chrono::seconds(1);
    }
    if (done >= total) {
      erase_bar();
      what_.clear();
    } else if (now >= next_) {
      next_ = now + std::chrono::milliseconds(on_terminal_ ? 200 : 10'000);
      show(done, total, now - began_);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  void show(std::int64_t done, std::int64_t total, Duration elapsed) const {
    constexpr int width = 24;
    const double share = static_cast<double>(done) / static_cast<double>(total);
    std::string figures = fmt::format("{:3.0f}%", 100 * share);
    if (done > done_at_first_)
      figures += ", about " + time_left(elapsed * (total - done) / (done - done_at_first_)) + " left";
    if (!on_terminal_) return print_notice(what_ + ": " + figures);
    const std::string bar(static_cast<std::size_t>(share * width), '#');
    fmt::print(stderr, "\r\033[K{:.28} [{:<{}}] {}", what_, bar, width, figures);
    bar_is_shown = true;
  }

  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  std::string what_;
  std::int64_t done_at_first_ = 0;  ///< A resumed download starts above 0.
  Clock::time_point began_;
  Clock::time_point next_;
};

}  // namespace

Progress terminal_progress() { return ProgressLine{}; }

void print_notice(std::string_view text) {
  erase_bar();
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  line += '\n';
  std::fputs(line.c_str(), stderr);
}

}  // namespace serve::detail
