// Says what held a run back: first what kept requests waiting, then where the steps' time went. What they waited for
// need not be a bottleneck. A device that is busy fills any pool, and may only be slowed by a larger one.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include <fmt/format.h>

#include <serve/study/metrics.hpp>

#include "src/results/result_file.hpp"

namespace serve {
namespace {

/// A queue that takes less of the requests' time than this is no bottleneck.
constexpr double notable_wait = 0.1;

std::string limit_behind(Obstacle obstacle, const Result& result) {
  const EngineInfo& engine = result.engine;
  const std::int64_t seated = result.totals.peak_running;
  switch (obstacle) {
    case Obstacle::memory:
      return fmt::format("cache memory, which seated at most {} request{}", seated, seated == 1 ? "" : "s");
    case Obstacle::sequence_cap:
      return fmt::format("--max-num-seqs {}", engine.max_num_seqs);
    case Obstacle::token_budget:
      return fmt::format("the budget of {} tokens a step", engine.max_num_batched_tokens);
    default:
      return fmt::format("the admission rule of {}", engine.scheduler);
  }
}

std::string why_requests_waited(const Result& result, const Metrics& metrics) {
  const auto wait = detail::longest_wait(metrics);
  if (!wait) return "Requests hardly queued, so the length of a step sets their latency";
  return fmt::format("Requests spent {:.0f}% of their time waiting for {}", 100 * wait->share,
                     limit_behind(wait->obstacle, result));
}

std::string where_time_went(const Result& result) {
  const Totals& totals = result.totals;
  const auto largest = [](const auto& parts, Duration whole, const auto& names) {
    const auto part = std::ranges::max_element(parts);
    return fmt::format(", and {:.0f}% of the steps' time went to {}", 100 * (*part / whole),
                       names[part - parts.begin()]);
  };
  if (totals.causes.total() > Duration{} && !result.engine.backend.has_tensors) {
    constexpr std::array<const char*, cause_count> causes{
        "streaming the weights", "matrix arithmetic",    "reading keys and values",     "attention's arithmetic",
        "recurrent states",      "fixed and host costs", "the modelled engine's quirks"};
    return largest(totals.causes.parts, totals.causes.total(), causes);
  }
  const std::array kinds{totals.decode_time, totals.prefill_time, totals.mixed_time};
  const Duration busy = kinds[0] + kinds[1] + kinds[2];
  return busy > Duration{}
             ? largest(kinds, busy, std::array{"decoding", "prefill", "steps that mix prefill and decoding"})
             : "";
}

}  // namespace

std::optional<detail::LongestWait> detail::longest_wait(const Metrics& metrics) {
  // Arriving during a step is a part of any server's latency, not a sign of load.
  Waits waits = metrics.waits;
  waits[Obstacle::step_running] = {};
  const auto* const longest = std::ranges::max_element(waits.parts);
  const double lifetimes = metrics.e2el.mean() * static_cast<double>(metrics.completed);
  const double queued = seconds(std::reduce(waits.parts.begin(), waits.parts.end()));
  if (queued <= notable_wait * lifetimes) return std::nullopt;
  return LongestWait{static_cast<Obstacle>(longest - waits.parts.begin()), seconds(*longest) / lifetimes};
}

std::string bottleneck(const Result& result, const Metrics& metrics) {
  if (metrics.completed == 0) return "No request completed.";
  if (metrics.failed > 0) {
    return fmt::format("{} requests failed, so this run does not show what would hold the whole load back.",
                       metrics.failed);
  }
  return why_requests_waited(result, metrics) + where_time_went(result) + ".";
}

}  // namespace serve
