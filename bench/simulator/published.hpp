#pragma once
// The runs of "The Inference Wall", made again on `sim` and set beside the published figures.

#include <map>
#include <string>
#include <vector>

#include <serve/engine/result.hpp>
#include <serve/sim/profile.hpp>
#include <serve/study/workloads.hpp>

namespace serve::wall {

/// A row of one of the published tables, by column.
struct Row {
  std::map<std::string, std::string> cells;

  bool has(const std::string& column) const { return cells.contains(column) && !cells.at(column).empty(); }
  double operator[](const std::string& column) const { return std::stod(cells.at(column)); }
  std::int64_t whole(const std::string& column) const { return std::stoll(cells.at(column)); }
};

/// The rows of bench/studies/inference-wall/NAME.csv, less the cold runs.
std::vector<Row> read_table(const std::string& name);

/// vLLM's scheduler on a simulated device. `model` is spelled as in the tables, such as "Qwen3.5-9B-AWQ".
Result simulate(const DeviceProfile& profile, const std::string& model, const WorkloadOptions& load,
                EngineOptions options = {}, const StepObserver& observer = {});

struct Point {
  std::string part;
  std::string run;
  std::string figure;  ///< Its column in the table.
  double published = 0;
  double simulated = 0;

  double error() const { return simulated / published - 1; }
};

/// All that `a10g-vllm` is fitted to: the profiler's decode steps, Part 2's worst gaps, and the flood of 200 prompts.
std::vector<Point> fitted_points(const DeviceProfile& profile);
/// Part 1's finite rates, and Part 3.
std::vector<Point> validation_points(const DeviceProfile& profile);
/// Parts 5, 6 and 8: other lengths, pools and models.
std::vector<Point> transfer_points(const DeviceProfile& profile);

/// The sizes of one figure's errors.
struct Errors {
  std::int64_t runs = 0;
  double mean = 0;
  double median = 0;  ///< The upper one of an even number.
  double worst = 0;
};

Errors errors_of(const std::vector<Point>& points, const std::string& figure);

/// Fits the profile's free constants to fitted_points, from values that owe nothing to an earlier fit.
DeviceProfile fit_a10g_vllm();

}  // namespace serve::wall
