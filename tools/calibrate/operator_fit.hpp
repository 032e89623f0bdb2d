#pragma once
// Fitting hardware to tables of single kernels' times. `servelab keys measurements` gives the tables' columns.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <serve/sim/calibration.hpp>

namespace serve::detail {

/// One row of a table.
struct TimedOperator {
  std::function<Duration(const DeviceProfile&)> predicted;
  Duration measured{};
  int gpus = 1;
  double worth = 1;  ///< In rows of its table.
};

struct OperatorTable {
  std::string name;
  std::vector<TimedOperator> rows;
};

/// Those of the folder's files that it knows. Throws InputError if there is none, or for a bad row.
std::vector<OperatorTable> read_operator_tables(const std::filesystem::path& folder);

struct OperatorFit {
  DeviceProfile profile;
  /// By table, on a quarter of its rows, which the fit never saw.
  std::vector<std::pair<std::string, PredictionError>> held_out;
};

/// What no table measures keeps its proportion in `start` to what is measured. The runtime carries over.
OperatorFit fit_operators(const DeviceProfile& start, const std::vector<OperatorTable>& tables);

// These make all that is bound by memory, or by the tensor cores, take `factor` times as long.
void scale_memory(DeviceProfile& profile, double factor);
void scale_arithmetic(DeviceProfile& profile, double factor);

/// For a terminal.
std::string errors_table(const std::vector<std::pair<std::string, PredictionError>>& errors, const char* counted);

}  // namespace serve::detail
