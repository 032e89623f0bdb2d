#include "bench/gpu/steps.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/study/catalogue.hpp>

namespace serve::bench {

Burst GpuSettings::prefill(int tokens) const { return {fmt::format("prefill {}", tokens), 1, tokens, 1}; }
Burst GpuSettings::decode(int sequences) const { return {fmt::format("decode {}", sequences), sequences, 1, steps}; }

StepTimer::StepTimer(const GpuSettings& settings, const GpuLimits& limits, const std::string& quant,
                     const std::string& mode)
    : settings_(settings), limits_(limits), model_(open_model(settings.model)) {
  shipped_policies().quant(quant).choose(codecs_);
  backend_ = make_backend(model_, codecs_,
                          {.name = "cuda", .enforce_eager = mode == "eager", .batch_invariant = mode == "invariant"});
}

bool StepTimer::fits(int sequences, int context) const {
  constexpr Bytes spare = Bytes{2} << 30;
  const Tokens block_size = fitting_block_size(codecs_, 1);
  const Footprint sizes = footprint(model_.shape, codecs_, block_size);
  const Bytes each = sizes.slot + ceil_div(context + 2 * settings_.steps, block_size) * sizes.page;
  return sequences * each < backend_->info().device_memory.value_or(0) - spare;
}

std::vector<StepTiming> StepTimer::time(const std::vector<Burst>& bursts, int context) {
  Workload workload(model_, codecs_, *backend_, bursts, context);
  std::vector<StepTiming> timings;
  for (const Burst& burst : bursts) {
    std::vector<double> times(settings_.repeats);
    workload.run(burst);
    std::ranges::generate(times, [&] { return workload.run(burst); });
    std::ranges::sort(times);
    const double median = times[times.size() / 2];
    timings.push_back({median, (times.back() - times.front()) / median,
                       workload.bytes(burst) / median / limits_.bandwidth(),
                       workload.operations(burst) / median / limits_.products});
  }
  return timings;
}

}  // namespace serve::bench
