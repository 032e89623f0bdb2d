#include "tools/calibrate/operator_fit.hpp"

#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/random.hpp>

#include "src/sim/profile_fit.hpp"

namespace serve::detail {
namespace {

using Links = Hardware::Interconnect;

/// Of the all-reduce among 2, 4 or 8 GPUs, or with -1 of all three.
template <auto member, int size = -1>
void link(DeviceProfile& profile, double factor) {
  std::array<double, 3>& values = profile.interconnect.*member;
  for (int i = 0; i < std::ssize(values); ++i) {
    if (size < 0 || i == size) values[i] *= member == &Links::bandwidth ? 1 / factor : factor;
  }
}

/// The first few move whole families, and so carry what is measured over to what is not. All that runs on
/// the tensor cores in 16 bits keeps one rate: apart, attention's trades against the softmax and passes their peak.
std::vector<Freedom> hardware_freedoms() {
  using namespace knob;
  return {{scale_memory, 2},
          {scale_arithmetic, 2},
          {launches, 0.3},
          {link<&Links::latency>, 2},
          {link<&Links::ramp>, 2},
          {link<&Links::bandwidth>, 2},
          {overlap, 0.5},
          {odds<&Arithmetic::expert_overlap>, 1},
          {bandwidth<&Bandwidth::weights>, 0.1},
          {bandwidth<&Bandwidth::experts>, 0.1},
          {kv, 0.1},
          {state, 0.2},
          {activations, 0.3},
          {arithmetic<&Arithmetic::fp8>, 0.3},
          {arithmetic<&Arithmetic::fp8_block>, 0.3},
          {arithmetic<&Arithmetic::fp4>, 0.3},
          {bandwidth<&Bandwidth::fp8_kv>, 0.2},
          {recurrence, 1},
          {arithmetic<&Arithmetic::expert_share>, 0.3},
          {amounts<&Hardware::arithmetic, &Arithmetic::expert_tile_rows>, 0.5},
          {expert_skew, 1},
          {kernels<&Kernels::product>, 0.5},
          {kernels<&Kernels::rounding>, 0.5},
          {kernels<&Kernels::attention>, 0.5},
          {kernels<&Kernels::recurrence>, 0.5},
          {kernels<&Kernels::experts>, 0.5},
          {kernels<&Kernels::rounded_input>, 0.5},
          {kernels<&Kernels::routed_input>, 0.5},
          {kernels<&Kernels::prefill_query>, 0.5},
          {kernels<&Kernels::softmax>, 1},
          {link<&Links::latency, 1>, 0.5},
          {link<&Links::latency, 2>, 0.5},
          {link<&Links::ramp, 1>, 1},
          {link<&Links::ramp, 2>, 1},
          {link<&Links::bandwidth, 1>, 0.5},
          {link<&Links::bandwidth, 2>, 0.5}};
}

bool is_held_out(std::size_t row) { return row % 4 == random_below(0, row / 4, 4); }

}  // namespace

void scale_memory(DeviceProfile& profile, double factor) {
  using namespace knob;
  for (const Knob turn : {weights, kv, state, activations,
                          kernels<&Kernels::rounded_input, &Kernels::routed_input, &Kernels::prefill_query>}) {
    turn(profile, factor);
  }
}

void scale_arithmetic(DeviceProfile& profile, double factor) {
  using namespace knob;
  for (const Knob turn : {products, attention, recurrence, kernels<&Kernels::softmax>}) {
    turn(profile, factor);
  }
}

OperatorFit fit_operators(const DeviceProfile& start, const std::vector<OperatorTable>& tables) {
  constexpr double rows_worth = 100;       // Of each table: its rows lie on a grid, and are far from independent.
  constexpr Duration long_kernel{100e-6};  // A shorter one counts by its time, as it does in a step.
  ProfileFit fit{.start = with_derived_rates(start), .freedoms = hardware_freedoms(), .noise = 0.05};
  static_cast<Runtime&>(fit.start) = {.expert_skew = 1};  // The skew of the table's synthetic routing.
  std::vector<const TimedOperator*> fitted;
  for (const OperatorTable& table : tables) {
    for (std::size_t row = 0; row < table.rows.size(); ++row) {
      if (is_held_out(row)) continue;
      fitted.push_back(&table.rows[row]);
      const double size = std::min(1.0, table.rows[row].measured / long_kernel);
      fit.weights.push_back(size * table.rows[row].worth * rows_worth / static_cast<double>(table.rows.size()));
    }
  }
  fit.errors = [&](const DeviceProfile& profile) {
    std::vector<double> errors(fitted.size());
    std::ranges::transform(fitted, errors.begin(),
                           [&](const TimedOperator* row) { return std::log(row->predicted(profile) / row->measured); });
    return errors;
  };

  OperatorFit best;
  double least = HUGE_VAL;
  for (Tokens tile = 16; tile <= 128; tile *= 2) {
    fit.start.arithmetic.tile_rows = tile;
    const DeviceProfile profile = fit_profile(fit);
    const std::vector<double> errors = fit.errors(profile);
    const double misfit = std::transform_reduce(errors.begin(), errors.end(), fit.weights.begin(), 0.0, std::plus{},
                                                [](double error, double weight) { return weight * std::abs(error); });
    if (misfit >= least) continue;
    least = misfit;
    best.profile = profile;
  }
  for (const OperatorTable& table : tables) {
    std::vector<std::pair<Duration, Duration>> times;
    for (std::size_t row = 0; row < table.rows.size(); ++row) {
      if (is_held_out(row)) times.emplace_back(table.rows[row].predicted(best.profile), table.rows[row].measured);
    }
    best.held_out.emplace_back(table.name, prediction_error(times));
  }
  static_cast<Runtime&>(best.profile) = start;
  return best;
}

std::string errors_table(const std::vector<std::pair<std::string, PredictionError>>& errors, const char* counted) {
  std::size_t width = 10;
  for (const auto& [label, error] : errors) {
    width = std::max(width, label.size() + 1);
  }
  std::string table =
      fmt::format("{:<{}}{:>7}{:>9}{:>9}{:>9}{:>9}\n", "Error", width, counted, "median", "mean", "p90", "of sum");
  for (const auto& [label, error] : errors) {
    table += fmt::format("{:<{}}{:>7}{:>8.1f}%{:>8.1f}%{:>8.1f}%{:>+8.1f}%\n", label, width, error.steps,
                         100 * error.median, 100 * error.mean, 100 * error.p90, 100 * error.of_sum);
  }
  return table;
}

}  // namespace serve::detail
