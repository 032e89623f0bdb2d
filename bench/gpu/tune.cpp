// Chooses among the kernels' variants, a few keys at a time. Each is judged by whole steps: alone, a kernel would have
// its weights in L2, and no neighbour to overlap with.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

#include <fmt/format.h>
#include <fmt/os.h>

#include "bench/gpu/steps.hpp"
#include "kernels/cuda/tuning.hpp"

namespace serve::bench {
namespace {

using detail::gpu::Tuning;
using detail::gpu::TuningKey;

/// Every combination of the keys' values, on the work that they bear on.
struct Contest {
  std::vector<int Tuning::*> keys;
  std::string quant;
  std::vector<Burst> bursts;
  int context;
};

std::vector<Contest> contests_for(const GpuSettings& settings) {
  const auto decodes = [&](std::initializer_list<int> batches) {
    std::vector<Burst> bursts;
    for (const int batch : batches) {
      if (batch <= std::ranges::max(settings.batches)) bursts.push_back(settings.decode(batch));
    }
    return bursts;
  };
  std::vector<Burst> draws = decodes({1, 64});
  for (Burst burst : decodes({1, 64})) {
    burst.name += ", top-k";
    burst.sampling = {.temperature = 1, .top_k = 20, .top_p = 0.95F};
    draws.push_back(burst);
  }
  std::vector<Burst> prefills;
  for (const int tokens : {96, 192, 384}) {
    prefills.push_back(settings.prefill(std::min(tokens, std::ranges::max(settings.prompts))));
  }
  const Burst longest_prefill = settings.prefill(std::ranges::max(settings.prompts));
  std::vector<Burst> large_products = decodes({64});
  large_products.push_back(longest_prefill);
  const int context = settings.context;
  return {{{&Tuning::bf16_ring_bytes, &Tuning::thin_occupancy_percent}, "bf16", decodes({1, 16}), context},
          {{&Tuning::packed_ring_bytes}, "int4", decodes({1, 16}), context},
          {{&Tuning::overlap}, "bf16", decodes({1, 64}), context},
          {{&Tuning::one_token_delta}, "bf16", decodes({1, 64}), context},
          {{&Tuning::attention_blocks}, "bf16", decodes({1, 16}), 16 * context},
          {{&Tuning::most_sliced_rows}, "bf16", draws, context},
          {{&Tuning::most_tiled_rows}, "int4", prefills, context},
          {{&Tuning::blas_lt_choice}, "bf16", large_products, context},
          {{&Tuning::chunk_tokens}, "bf16", {longest_prefill}, context}};
}

/// The first is `start`.
std::vector<Tuning> variants_of(const Tuning& start, const std::vector<int Tuning::*>& keys) {
  std::vector<Tuning> variants{start};
  for (int Tuning::* const key : keys) {
    for (Tuning variant : std::vector(variants)) {
      for (const int value : std::ranges::find(detail::gpu::tuning_keys(), key, &TuningKey::member)->values) {
        variant.*key = value;
        if (value != start.*key) variants.push_back(variant);
      }
    }
  }
  return variants;
}

std::string settings_of(const Tuning& variant, const std::vector<int Tuning::*>& keys) {
  std::string text;
  for (const TuningKey& key : detail::gpu::tuning_keys()) {
    if (std::ranges::count(keys, key.member) > 0) text += fmt::format("{}={} ", key.name, variant.*key.member);
  }
  return text;
}

/// By the geometric mean of its bursts' times. A change has to gain more than runs differ by.
Tuning winner_of(const Contest& contest, const Tuning& start, StepTimer& timer) {
  constexpr double least_gain = 0.005;
  Tuning best = start;
  double to_beat = INFINITY;
  for (const Tuning& variant : variants_of(start, contest.keys)) {
    detail::gpu::tuning() = variant;
    const std::vector<StepTiming> timings = timer.time(contest.bursts, contest.context);
    double mean_log = 0;
    for (std::size_t i = 0; i < timings.size(); ++i) {
      const StepTiming& one = timings[i];
      fmt::print("{:<50}{:<7}{:<18}{:>9.3f}{:>7.1f}%{:>10.1f}%{:>8.1f}%\n", settings_of(variant, contest.keys),
                 contest.quant, contest.bursts[i].name, 1e3 * one.seconds, 100 * one.spread, 100 * one.of_bandwidth,
                 100 * one.of_products);
      mean_log += std::log(one.seconds) / static_cast<double>(timings.size());
    }
    std::fflush(stdout);
    if (mean_log >= to_beat) continue;
    to_beat = mean_log - (to_beat == INFINITY ? least_gain : 0);
    best = variant;
  }
  return best;
}

}  // namespace

void tune_kernels(const GpuSettings& settings, const GpuLimits& limits) {
  fmt::print("{:<50}{:<7}{:<18}{:>9}{:>8}{:>11}{:>9}\n", "Variant", "Scheme", "Work", "ms", "spread", "bandwidth",
             "cuBLAS");
  std::map<std::string, StepTimer> timers;
  Tuning best = detail::gpu::tuning();
  const auto save = [&] { fmt::output_file(settings.tuning_file).print("{}\n", detail::gpu::format_tuning(best)); };
  save();  // A file that cannot be written is to cost no time on the GPU.
  for (const Contest& contest : contests_for(settings)) {
    StepTimer& timer = timers.try_emplace(contest.quant, settings, limits, contest.quant, "graphs").first->second;
    best = winner_of(contest, best, timer);
    save();
  }
  fmt::print("\nThe row for the table in kernels/cuda/tuning.cpp:\n{{\"{}\", \"{}\"}}\n", detail::gpu::device().name,
             detail::gpu::format_tuning(best));
}

}  // namespace serve::bench
