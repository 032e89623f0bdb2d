#pragma once
// Whole steps of the back end `cuda`, host code and sampling included.

#include <string>
#include <vector>

#include <serve/backend/backends.hpp>

#include "bench/gpu/limits.hpp"
#include "bench/kernels/workload.hpp"

namespace serve::bench {

struct GpuSettings {
  std::string model = "qwen3.5-4b";
  std::vector<std::string> quants{"bf16", "int8", "int4"};
  std::vector<std::string> modes{"graphs", "eager", "invariant"};
  std::vector<int> prompts{256, 2048};
  std::vector<int> batches{1, 16, 64, 256};
  int context = 256;
  int steps = 8;  ///< Of a burst of decoding.
  int repeats = 7;
  int limit_side = 8192;
  std::string tuning_file;

  Burst prefill(int tokens) const;
  Burst decode(int sequences) const;
};

struct StepTiming {
  double seconds;       ///< The median.
  double spread;        ///< The range, over that.
  double of_bandwidth;  ///< Shares of the GpuLimits.
  double of_products;
};

class StepTimer {
 public:
  /// `mode` is one of GpuSettings::modes.
  StepTimer(const GpuSettings& settings, const GpuLimits& limits, const std::string& quant, const std::string& mode);

  /// Whether so many sequences' states and keys fit beside the weights.
  bool fits(int sequences, int context) const;
  /// In a new pool, with new graphs.
  std::vector<StepTiming> time(const std::vector<Burst>& bursts, int context);

 private:
  const GpuSettings& settings_;
  GpuLimits limits_;
  Model model_;
  CodecTable codecs_;
  std::unique_ptr<Backend> backend_;
};

/// Times the kernels' variants, and writes the best so far to the settings' file after each choice.
void tune_kernels(const GpuSettings& settings, const GpuLimits& limits);

}  // namespace serve::bench
