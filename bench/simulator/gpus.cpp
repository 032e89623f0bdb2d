// The shipped GPUs: their data sheets, and the order in which each fit starts from an earlier one.

#include "bench/simulator/gpus.hpp"

#include <algorithm>

namespace serve::gpus {
namespace {

struct DataSheet {
  const char* name;
  const char* description;
  double gib;  ///< As CUDA reports it.
  double gb_per_s;
  double bf16_tops;    ///< Dense, with fp32 sums.
  double scalar_tops;  ///< fp32 instructions, which is half of its FLOP/s.
  int pcie;            ///< The generation of its 16 lanes to the host.
  bool has_fp8;
  bool has_fp4;
  bool pads_experts;  ///< Marlin and the Blackwell kernels do, and those for Hopper do not.
  const char* like;   ///< Its fit starts from this one's, scaled by the two sheets.
  int most_gpus = 8;
};

constexpr DataSheet sheets[] = {
    {"h100", "NVIDIA H100 SXM 80 GB", 79.2, 3350, 989, 33.5, 5, true, false, false, nullptr},
    {"h200", "NVIDIA H200 SXM 141 GB", 139.8, 4800, 989, 33.5, 5, true, false, false, "h100"},
    {"b200", "NVIDIA B200 180 GB", 178.4, 7700, 2250, 37.5, 5, true, true, true, "h100"},
    {"a100", "NVIDIA A100 SXM 80 GB", 79.2, 2039, 312, 9.7, 4, false, false, true, "h100"},
    {"rtxpro6000", "NVIDIA RTX PRO 6000 Blackwell 96 GB, on PCIe 5", 95.0, 1597, 480, 60, 5, true, true, true, "h100"},
    // The host of its tables sums over 8 GPUs at a tenth of what a ring of its own links gives, which no sound host
    // does. So only its pairs count, and larger groups keep the other PCIe host's proportions.
    {"l40s", "NVIDIA L40S 48 GB, on PCIe 4", 44.4, 864, 362, 45.8, 4, true, false, true, "rtxpro6000", 2},
    {"rtx4090", "NVIDIA GeForce RTX 4090 24 GB, on PCIe 4", 23.5, 1008, 165, 41.3, 4, true, false, true, "l40s"}};

/// Round guesses for an H100, under an engine with no front end and no quirks.
DeviceProfile first_guess() {
  DeviceProfile profile;
  profile.bandwidth = {.weights = 2.8e12, .kv = 2.8e12, .state = 2.8e12, .activations = 2e12};
  profile.arithmetic = {.bf16 = 800e12,
                        .attention = 800e12,
                        .recurrence = 50e12,
                        .overlap = 0.85,
                        .unpacked_tile_rows = 16,
                        .expert_overlap = 0.5,
                        .expert_share = 0.8,
                        .expert_tile_rows = 32};
  profile.kernels = {.product = 4e-6,
                     .rounding = 2e-6,
                     .attention = 12e-6,
                     .recurrence = 6e-6,
                     .experts = 20e-6,
                     .pointwise = 10e-6,
                     .rounded_input = 2e-12,
                     .routed_input = 2e-12,
                     .prefill_query = 3e-12,
                     .softmax = 0.2e-12};
  profile.interconnect = {
      .latency = {4e-6, 5e-6, 6e-6}, .ramp = {2e-6, 3e-6, 4e-6}, .bandwidth = {270e9, 220e9, 220e9}};
  profile.host = {.step = 200e-6, .sequence = 2e-6, .logit_bytes = 4};
  profile.workspace.fixed = 0x1p30;
  return with_derived_rates(profile);
}

DeviceProfile start_for(const DataSheet& sheet, const std::map<std::string, detail::OperatorFit>& fitted) {
  DeviceProfile profile = first_guess();
  if (sheet.like != nullptr) {
    profile = fitted.at(sheet.like).profile;
    const DataSheet& like = *std::ranges::find(sheets, std::string_view(sheet.like), &DataSheet::name);
    detail::scale_memory(profile, like.gb_per_s / sheet.gb_per_s);
    detail::scale_arithmetic(profile, like.bf16_tops / sheet.bf16_tops);
  }
  profile.hardware = profile.name = sheet.name;
  profile.description = sheet.description;
  profile.usable_memory = Hardware::usable_share * sheet.gib * 0x1p30;
  Hardware::Arithmetic& rates = profile.arithmetic;
  const auto keep = [](double& rate, bool has, double usual) {
    rate = !has ? Hardware::unstated : rate > 0 ? rate : usual;
  };
  keep(rates.fp8, sheet.has_fp8, 1.8 * rates.bf16);
  keep(rates.fp8_block, sheet.has_fp8, 1.6 * rates.bf16);
  keep(rates.fp4, sheet.has_fp4, 3 * rates.bf16);
  keep(profile.bandwidth.fp8_kv, sheet.has_fp8, profile.bandwidth.kv);
  rates.expert_padding = sheet.pads_experts ? std::array{256.0, 128.0} : std::array{1.0, 1.0};
  rates.codec = rates.unpacking = 1e12 * sheet.scalar_tops;
  profile.links.host = sheet.pcie == 5 ? 50e9 : LinkRates{}.host;  // As measured with copies of 2 MB.
  return profile;
}

}  // namespace

std::map<std::string, detail::OperatorFit> fit_all(const std::filesystem::path& operators) {
  std::map<std::string, detail::OperatorFit> fitted;
  for (const DataSheet& sheet : sheets) {
    std::vector<detail::OperatorTable> tables = detail::read_operator_tables(operators / sheet.name);
    for (detail::OperatorTable& table : tables) {
      std::erase_if(table.rows, [&](const detail::TimedOperator& row) { return row.gpus > sheet.most_gpus; });
    }
    fitted[sheet.name] = detail::fit_operators(start_for(sheet, fitted), tables);
  }
  return fitted;
}

void borrow_unmeasured(const DeviceProfile& like, DeviceProfile& profile) {
  profile.interconnect = like.interconnect;
  profile.arithmetic.expert_overlap = like.arithmetic.expert_overlap;
  profile.arithmetic.expert_padding = like.arithmetic.expert_padding;
  profile.arithmetic.expert_share = like.arithmetic.expert_share;
  profile.arithmetic.expert_tile_rows = like.arithmetic.expert_tile_rows;
  profile.kernels.experts = like.kernels.experts;
  profile.kernels.routed_input = like.kernels.routed_input * like.bandwidth.weights / profile.bandwidth.weights;
  profile.expert_skew = like.expert_skew;
}

}  // namespace serve::gpus
