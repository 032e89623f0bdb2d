// Says what held a run back: first what kept requests waiting, then where the steps' time went. What they waited for
// need not be a bottleneck. A device that is busy fills any pool, and may only be slowed by a larger one.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include <fmt/format.h>

#include <serve/sim/profile.hpp>
#include <serve/study/metrics.hpp>

#include "tools/run/bench.hpp"

namespace serve {
namespace {

/// A queue that takes less of the requests' time than this is no bottleneck.
constexpr double notable_wait = 0.1;

struct LongestWait {
  Obstacle obstacle;
  double share;  ///< Of the requests' time.
};

std::optional<LongestWait> longest_wait(const Metrics& metrics) {
  // Arriving during a step is a part of any server's latency, not a sign of load.
  Waits waits = metrics.waits;
  waits[Obstacle::step_running] = {};
  const auto* const longest = std::ranges::max_element(waits.parts);
  const double lifetimes = metrics.e2el.mean() * static_cast<double>(metrics.completed);
  const double queued = seconds(std::reduce(waits.parts.begin(), waits.parts.end()));
  if (queued <= notable_wait * lifetimes) return std::nullopt;
  return LongestWait{static_cast<Obstacle>(longest - waits.parts.begin()), seconds(*longest) / lifetimes};
}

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

std::string name_of_limit(Obstacle obstacle) {
  if (obstacle == Obstacle::memory) return "cache memory";
  return obstacle == Obstacle::sequence_cap ? "--max-num-seqs" : "--max-num-batched-tokens";
}

std::string why_requests_waited(const Result& result, const Metrics& metrics) {
  const std::optional<LongestWait> wait = longest_wait(metrics);
  if (!wait) return "Requests hardly queued, so the length of a step sets their latency";
  return fmt::format("Requests spent {:.0f}% of their time waiting for {}", 100 * wait->share,
                     limit_behind(wait->obstacle, result));
}

/// The same options with four times as much of one limit. A larger pool needs a device that has room for it.
EngineOptions relieved(EngineOptions options, const EngineInfo& engine, Obstacle obstacle) {
  constexpr int factor = 4;
  if (obstacle == Obstacle::sequence_cap) options.max_num_seqs *= factor;
  if (obstacle == Obstacle::token_budget) options.max_num_batched_tokens *= factor;
  if (obstacle != Obstacle::memory) return options;
  DeviceProfile larger = *engine.profile;
  larger.memory.usable +=
      factor * static_cast<double>(engine.cache_memory) / options.gpu_memory_utilization.value_or(1);
  options.profile = std::make_shared<const DeviceProfile>(std::move(larger));
  options.num_blocks.reset();
  options.cache_memory = factor * engine.cache_memory;
  return options;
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
  if (metrics.failed > 0) {
    return fmt::format("{} requests failed, so this run does not show what would hold the whole load back.",
                       metrics.failed);
  }
  return why_requests_waited(result, metrics) + where_time_went(result) + ".";
}

std::string detail::tested_bottleneck(const BenchSettings& settings, const BenchRun& run,
                                      const EngineMaker& make_engine, const Progress& progress) {
  const EngineInfo& engine = run.result.engine;
  const std::optional<LongestWait> wait = longest_wait(run.metrics);
  const bool is_modelled = !engine.backend.has_tensors && engine.replayed_steps.empty();
  if (!is_modelled || !wait || wait->obstacle == Obstacle::scheduler || run.metrics.failed > 0) return run.bottleneck;

  BenchSettings other = settings;
  other.engine.options = relieved(settings.engine.options, engine, wait->obstacle);
  const Metrics with_more = run_bench(other, run.workload, make_engine, progress).metrics;
  const double throughput = with_more.output_throughput() / run.metrics.output_throughput();
  const double latency = with_more.e2el.mean() / run.metrics.e2el.mean();
  // Below saturation the arrivals set the throughput, and only the latency can gain.
  const bool helps = throughput >= 1.05 || (throughput >= 1 && latency <= 0.9);
  return fmt::format(
      "{} {} four times as much gives {:.2f} times the throughput and {:.2f} times the mean latency.", run.bottleneck,
      helps ? "The bottleneck is " + name_of_limit(wait->obstacle) + ":" : "More of it would not help:", throughput,
      latency);
}

}  // namespace serve
