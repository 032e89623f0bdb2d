// Times the back end `cuda`, host code and sampling included, as shares of limits that are measured in the same run.

#include <algorithm>
#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "bench/gpu/steps.hpp"

namespace serve::bench {
namespace {

void time_mode(const GpuSettings& settings, const GpuLimits& limits, const std::string& quant,
               const std::string& mode) {
  StepTimer timer(settings, limits, quant, mode);
  std::vector<Burst> bursts;
  std::ranges::transform(settings.prompts, std::back_inserter(bursts),
                         [&](int tokens) { return settings.prefill(tokens); });
  for (const int batch : settings.batches) {
    if (timer.fits(batch, settings.context)) bursts.push_back(settings.decode(batch));
  }
  const std::vector<StepTiming> timings = timer.time(bursts, settings.context);
  for (std::size_t i = 0; i < bursts.size(); ++i) {
    const StepTiming& one = timings[i];
    fmt::print("{:<20}{:<11}{:<14}{:>9.3f}{:>7.1f}%{:>10.0f}{:>10.1f}%{:>8.1f}%\n", quant, mode, bursts[i].name,
               1e3 * one.seconds, 100 * one.spread, bursts[i].sequences * bursts[i].tokens / one.seconds,
               100 * one.of_bandwidth, 100 * one.of_products);
  }
  std::fflush(stdout);
}

void run_benchmark(const GpuSettings& settings) {
  const GpuLimits limits = measure_gpu_limits(settings.limit_side);
  fmt::print("{}: reads {:.0f} GB/s, copies {:.0f} GB/s, cuBLAS {:.0f} TFLOP/s\n", detail::gpu::device().name,
             limits.read / 1e9, limits.copy / 1e9, limits.products / 1e12);
  fmt::print("{} with {} weights; decoding after {} tokens; medians of {}\n\n", settings.model,
             open_model(settings.model).synthetic() ? "synthetic" : "real", settings.context, settings.repeats);
  if (!settings.tuning_file.empty()) return tune_kernels(settings, limits);
  fmt::print("{:<20}{:<11}{:<14}{:>9}{:>8}{:>10}{:>11}{:>9}\n", "Scheme", "Mode", "Work", "ms", "spread", "tokens/s",
             "bandwidth", "cuBLAS");
  for (const std::string& quant : settings.quants) {
    for (const std::string& mode : settings.modes) {
      time_mode(settings, limits, quant, mode);
    }
  }
}

}  // namespace
}  // namespace serve::bench

int main(int argc, char** argv) try {
  serve::bench::GpuSettings settings;
  CLI::App app("Times the back end cuda against the GPU's own limits");
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("--model", settings.model, "A built-in shape, a folder or a hub id");
  auto* tune = app.add_option("--tune", settings.tuning_file,
                              "Time the kernels' variants, and write the winners to this new file")
                   ->check(CLI::NonexistentPath);
  app.add_option("--quant", settings.quants, "Schemes")->excludes(tune);
  app.add_option("--mode", settings.modes)->check(CLI::IsMember(settings.modes))->excludes(tune);
  app.add_option("--prefill", settings.prompts, "Lengths of prompts")->check(CLI::Range(2, 32768));
  app.add_option("--decode", settings.batches, "Sizes of batches")->check(CLI::Range(1, 512));
  app.add_option("--context", settings.context, "Tokens before decoding starts")->check(CLI::Range(2, 32768));
  app.add_option("--steps", settings.steps, "Of a burst of decoding")->check(CLI::Range(1, 1024));
  app.add_option("--repeats", settings.repeats, "Bursts of each kind")->check(CLI::Range(1, 1000));
  app.add_option("--limit-side", settings.limit_side, "Of the matrices that probe the limits")
      ->check(CLI::IsMember({64, 4096, 8192}));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  serve::bench::run_benchmark(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_gpu: %s\n", error.what());
  return dynamic_cast<const serve::InputError*>(&error) ? 2 : 1;
}
