#pragma once
// Serving runs that were measured on a real engine, with the settings that make `sim` run them again.

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "src/results/settings.hpp"
#include "tools/study/plan/setting.hpp"

namespace serve::detail {

/// Output tokens a second, mean TTFT and mean TPOT, in this order.
inline constexpr std::array<const char*, 3> figure_keys{"output_throughput", "mean_ttft_ms", "mean_tpot_ms"};
enum Figure { throughput_figure, ttft_figure, tpot_figure };
using Figures = std::array<double, 3>;

struct MeasuredRun {
  std::string name;  ///< Its file, and its line or number there.
  BenchSettings settings;
  /// Each request's prompt and output, if the record has them. They replace those that the settings draw.
  std::vector<std::pair<Tokens, Tokens>> lengths;
  std::array<std::optional<double>, 3> measured;

  bool is_closed_loop() const;
};

/// Reads results of `vllm bench serve`, or a table whose columns are flags of `bench` and the figures. `given` says
/// what the file does not. Throws InputError with the file and the cause.
std::vector<MeasuredRun> read_measured_runs(const std::filesystem::path& file, const studies::Settings& given);

}  // namespace serve::detail
