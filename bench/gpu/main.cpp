// Times the back end `cuda`, host code and sampling included, as shares of limits that are measured in the same run.

#include <algorithm>
#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/study/catalogue.hpp>

#include "bench/gpu/limits.hpp"
#include "bench/kernels/workload.hpp"

namespace serve::bench {
namespace {

struct GpuSettings {
  std::string model = "qwen3.5-4b";
  std::vector<std::string> quants{"bf16", "int8", "int4"};
  std::vector<std::string> modes{"graphs", "eager", "invariant"};
  std::vector<int> prompts{256, 2048};
  std::vector<int> batches{1, 16, 64, 256};
  int context = 256;
};

/// Leaves out a batch whose states and keys do not fit beside the weights.
std::vector<Burst> bursts_for(const GpuSettings& settings, const Footprint& sizes, Bytes free) {
  constexpr int steps = 8;
  constexpr Bytes spare = Bytes{2} << 30;
  std::vector<Burst> bursts;
  bursts.reserve(settings.prompts.size() + settings.batches.size());
  for (const int tokens : settings.prompts) {
    bursts.push_back({fmt::format("prefill {}", tokens), 1, tokens, 1});
  }
  for (const int batch : settings.batches) {
    const Bytes each = sizes.slot + (settings.context + 2 * steps) * sizes.page;
    if (batch * each < free - spare) bursts.push_back({fmt::format("decode {}", batch), batch, 1, steps});
  }
  return bursts;
}

void time_mode(const GpuSettings& settings, const GpuLimits& limits, const std::string& quant,
               const std::string& mode) {
  const Model model = open_model(settings.model);
  CodecTable codecs;
  const AnyQuant scheme = shipped_policies().quant(quant);
  scheme.choose(codecs);
  const auto backend = make_backend(
      model, codecs, {.name = "cuda", .enforce_eager = mode == "eager", .batch_invariant = mode == "invariant"});
  const std::vector<Burst> bursts =
      bursts_for(settings, footprint(model.shape, codecs, 1), backend->info().device_memory.value_or(0));
  Workload workload(model, codecs, *backend, bursts, settings.context);
  for (const Burst& burst : bursts) {
    std::vector<double> times(7);
    workload.run(burst);
    std::ranges::generate(times, [&] { return workload.run(burst); });
    std::ranges::sort(times);
    const double median = times[times.size() / 2];
    fmt::print("{:<20}{:<11}{:<14}{:>9.3f}{:>7.1f}%{:>10.0f}{:>10.1f}%{:>8.1f}%\n", quant, mode, burst.name,
               1e3 * median, 100 * (times.back() - times.front()) / median, burst.sequences * burst.tokens / median,
               100 * workload.bytes(burst) / median / limits.bandwidth(),
               100 * workload.operations(burst) / median / limits.products);
    std::fflush(stdout);
  }
}

void run_benchmark(const GpuSettings& settings) {
  const GpuLimits limits = measure_gpu_limits();
  fmt::print("{}: reads {:.0f} GB/s, copies {:.0f} GB/s, cuBLAS {:.0f} TFLOP/s\n", detail::gpu::device().name,
             limits.read / 1e9, limits.copy / 1e9, limits.products / 1e12);
  fmt::print("{} with {} weights; decoding after {} tokens; medians of 7\n\n", settings.model,
             open_model(settings.model).synthetic() ? "synthetic" : "real", settings.context);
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
  app.add_option("--quant", settings.quants, "Schemes");
  app.add_option("--mode", settings.modes)->check(CLI::IsMember(settings.modes));
  app.add_option("--prefill", settings.prompts, "Lengths of prompts")->check(CLI::Range(2, 32768));
  app.add_option("--decode", settings.batches, "Sizes of batches")->check(CLI::Range(1, 512));
  app.add_option("--context", settings.context, "Tokens before decoding starts")->check(CLI::Range(2, 32768));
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
