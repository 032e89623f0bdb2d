#include <algorithm>
#include <cmath>

#include <serve/study/distribution.hpp>

namespace serve {

Distribution::Distribution(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.count == 0; });
  if (entries_.empty()) return;
  if (!std::ranges::is_sorted(entries_, {}, &Entry::value)) std::ranges::sort(entries_, {}, &Entry::value);

  double total = 0;
  double sum = 0;
  for (const auto& [value, count] : entries_) {
    total += count;
    sum += value * count;
  }
  mean_ = sum / total;

  double squares = 0;
  std::int64_t running = 0;
  for (auto& [value, count] : entries_) {
    squares += (value - mean_) * (value - mean_) * count;
    running += count;
    count = running;
  }
  standard_deviation_ = std::sqrt(squares / total);
}

double Distribution::percentile(double percent) const {
  if (entries_.empty()) return 0;
  const double rank = std::clamp(percent, 0.0, 100.0) / 100 * static_cast<double>(count() - 1);
  const double below = std::floor(rank);
  return std::lerp(at_rank(std::llround(below)), at_rank(std::llround(std::ceil(rank))), rank - below);
}

double Distribution::at_rank(std::int64_t rank) const {
  return std::ranges::upper_bound(entries_, rank, {}, &Entry::count)->value;
}

}  // namespace serve
