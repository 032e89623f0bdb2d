#pragma once
// Continuum's rule for the length of a hold, for any policy that holds memory through tool calls.

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

/// For how long it pays to hold a program's memory during a tool call, by what has been seen of tools and programs.
class TimeToLive {
 public:
  void saw_call(const std::string& tool, Duration length) {
    by_tool_[tool].add(seconds(length));
    all_.add(seconds(length));
  }

  /// Of a turn whose memory was not held.
  void saw_wait(Duration wait) { queueing_ += (seconds(wait) - queueing_) / std::min(++waits_, recent_waits); }

  void saw_program(int turns) {
    for (int done = 1; done <= turns; ++done) {
      const double left = turns - done;
      const std::array terms{1.0, 1.0 * done, left, 1.0 * done * done, left * left, done * left};
      std::ranges::transform(sums_, terms, sums_.begin(), std::plus{});
    }
  }

  /// The t with the largest P(the call ends by t) x (queueing x eta + `reload`) - t.
  Duration best(const std::string& tool, Duration reload) {
    if (all_.count <= few) return Duration(std::log(std::max(1.0, queueing_ + seconds(reload))));
    const double benefit = queueing_ * eta() + seconds(reload);
    const std::vector<double>& lengths = (by_tool_[tool].count > few ? by_tool_[tool] : all_).sorted;
    std::pair<double, double> best;  // The gain, and its t.
    for (std::size_t i = 0; i < lengths.size() && lengths[i] < benefit; ++i) {
      const double share = static_cast<double>(i + 1) / static_cast<double>(lengths.size());
      best = std::max(best, {share * benefit - lengths[i], lengths[i]});
    }
    return Duration(best.second);
  }

 private:
  static constexpr std::int64_t few = 100;
  static constexpr double recent_waits = 100;

  /// The latest thousand.
  struct Samples {
    std::vector<double> sorted;
    std::deque<double> in_order;
    std::int64_t count = 0;

    void add(double value) {
      ++count;
      sorted.insert(std::ranges::upper_bound(sorted, value), in_order.emplace_back(value));
      if (in_order.size() <= 1000) return;
      sorted.erase(std::ranges::lower_bound(sorted, in_order.front()));
      in_order.pop_front();
    }
  };

  /// Minus the correlation of turns done with turns left: 1 if all programs are as long, and 0 if none has a memory.
  double eta() const {
    const auto [count, done, left, done_squared, left_squared, both] = sums_;
    const double spread = (count * done_squared - done * done) * (count * left_squared - left * left);
    return spread > 0 ? (done * left - count * both) / std::sqrt(spread) : 1;
  }

  std::map<std::string, Samples> by_tool_;
  Samples all_;
  double queueing_ = 0;
  double waits_ = 0;
  std::array<double, 6> sums_{};
};

}  // namespace serve
