// Names what held a run back: first what kept requests waiting, then where the steps' time went.

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/format.h>

#include <serve/study/metrics.hpp>

namespace serve {
namespace {

/// A queue that takes less of the requests' time than this is no bottleneck.
constexpr double notable_wait = 0.1;

std::string why_requests_waited(const Result& result, const Metrics& metrics) {
  // Arriving during a step is a part of any server's latency, not a sign of load.
  Waits waits = metrics.waits;
  waits[Obstacle::step_running] = {};
  const auto* const longest = std::ranges::max_element(waits.parts);
  const double lifetimes = metrics.e2el.mean() * static_cast<double>(metrics.completed);
  const double queued = seconds(std::reduce(waits.parts.begin(), waits.parts.end()));
  if (queued <= notable_wait * lifetimes) return "Requests hardly queued, so the length of a step sets their latency";
  const double share = seconds(*longest) / lifetimes;

  const EngineInfo& engine = result.engine;
  const std::int64_t seated = result.totals.peak_running;
  const auto sentence = [&](const std::string& limit) {
    return fmt::format("The bottleneck is {}: requests spent {:.0f}% of their time waiting for it", limit, 100 * share);
  };
  switch (static_cast<Obstacle>(longest - waits.parts.begin())) {
    case Obstacle::memory:
      return sentence(fmt::format("cache memory, which seated at most {} request{}", seated, seated == 1 ? "" : "s"));
    case Obstacle::sequence_cap:
      return sentence(fmt::format("--max-num-seqs {}", engine.max_num_seqs));
    case Obstacle::token_budget:
      return sentence(fmt::format("prefill, at {} tokens a step", engine.max_num_batched_tokens));
    default:
      return sentence(fmt::format("the admission rule of {}", engine.scheduler));
  }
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

std::string bottleneck(const Result& result, const Metrics& metrics) {
  if (metrics.completed == 0) return "No request completed.";
  return why_requests_waited(result, metrics) + where_time_went(result) + ".";
}

}  // namespace serve
