#include "src/loader/quantized_layout.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace serve::detail {
namespace {

using Dims = std::vector<std::int64_t>;

std::int64_t words_for(std::int64_t count, int bits) { return ceil_div(count * bits, std::int64_t{32}); }

void require_type(const NamedTensor& named, std::initializer_list<std::string_view> types) {
  if (std::ranges::find(types, named.tensor->type) != types.end()) return;
  named.refuse(fmt::format("has the type {}; expected {}", excerpt(named.tensor->type),
                           fmt::join(types.begin(), types.end(), " or ")));
}

[[noreturn]] void refuse_shape(const NamedTensor& named, std::string_view expected) {
  named.refuse(fmt::format("has the shape {}, but config.json calls for {}", excerpt(named.tensor->dims), expected));
}

void require_shape(const NamedTensor& named, const Dims& dims) {
  if (named.tensor->dims != dims) refuse_shape(named, excerpt(dims));
}

/// A scalar or a list stands for a table with one column.
Dims as_table(Dims dims) {
  dims.resize(std::max<std::size_t>(dims.size(), 2), 1);
  return dims;
}

/// The size of each of `parts` that make up `total`, of which only the last may be short. 0 if there is none.
int part_size(int total, std::int64_t parts, const std::vector<int>& configured) {
  if (parts < 1) return 0;
  const int even = total % parts == 0 ? static_cast<int>(total / parts) : 0;
  if (parts == 1 || parts == total || std::ranges::count(configured, even) > 0) return even;
  const auto found = std::ranges::find_if(configured, [&](int size) { return ceil_div(total, size) == parts; });
  return found != configured.end() ? *found : even;
}

/// Gathers the tensors of one linear module.
class Claim {
 public:
  Claim(const TensorSpec& matrix, NamedTensors& unclaimed, const QuantizationConfig& config)
      : prefix_(matrix.name.substr(0, matrix.name.rfind('.') + 1)),
        unclaimed_(unclaimed),
        config_(config),
        layout_{.outputs = static_cast<int>(matrix.dims[0]), .inputs = static_cast<int>(matrix.dims[1])} {}

  std::optional<QuantizedLayout> run() {
    const auto weight = unclaimed_.find(prefix_ + "weight");
    if (unclaimed_.contains(prefix_ + "qweight")) {
      claim_awq_or_gptq();
    } else if (unclaimed_.contains(prefix_ + "weight_packed")) {
      claim_packed();
    } else if (weight != unclaimed_.end() && weight->second.tensor->float_bytes() == 0) {
      claim_bytes();
    } else {
      return std::nullopt;
    }
    // The back ends choose for themselves how to round activations.
    for (const char* part : {"weight_shape", "input_scale", "input_zero_point", "input_global_scale", "output_scale",
                             "activation_scale"}) {
      unclaimed_.erase(prefix_ + part);
    }
    return layout_;
  }

 private:
  std::optional<NamedTensor> take_if_there(const std::string& part) {
    auto found = unclaimed_.extract(prefix_ + part);
    if (found.empty()) return std::nullopt;
    layout_.bytes += found.mapped().tensor->bytes;
    return std::move(found.mapped());
  }

  NamedTensor take(const std::string& part) {
    if (std::optional<NamedTensor> found = take_if_there(part)) return *std::move(found);
    layout_.codes.source.refuse(fmt::format("cannot be read without {}, which is missing", excerpt(prefix_ + part)));
  }

  void take_scales(const std::string& part, bool inputs_first) {
    const NamedTensor scales = take(part);
    require_type(scales, {"BF16", "F16", "F32", "F8_E4M3", "F8_E8M0", "U8"});
    const Dims dims = as_table(scales.tensor->dims);
    const std::int64_t bands = dims[inputs_first ? 1 : 0];
    const std::int64_t groups = dims[inputs_first ? 0 : 1];
    layout_.band_height = part_size(layout_.outputs, bands, config_.group_heights);
    layout_.group_width = part_size(layout_.inputs, groups, config_.group_widths);
    const bool one_an_output = bands == layout_.outputs;
    if (dims.size() > 2 || layout_.band_height == 0 || layout_.group_width == 0 || (inputs_first && !one_an_output)) {
      refuse_shape(scales, fmt::format("the scales of {} outputs and {} inputs", layout_.outputs, layout_.inputs));
    }
    layout_.scales = scales;
    layout_.scales_inputs_first = inputs_first;
    layout_.bands = static_cast<int>(bands);
    layout_.groups = static_cast<int>(groups);
  }

  void take_groups_of_inputs(const std::string& part) {
    layout_.group_of_input = config_.reorders_inputs && layout_.groups > 1 ? take(part) : take_if_there(part);
    if (!layout_.group_of_input) return;
    require_type(*layout_.group_of_input, {"I32"});
    require_shape(*layout_.group_of_input, {layout_.inputs});
  }

  /// The width of codes that gives their tensor its shape.
  int bits_of_codes(std::initializer_list<int> widths, bool inputs_first) const {
    for (const int bits : widths) {
      const std::int64_t words = words_for(layout_.inputs, bits);
      const Dims dims = inputs_first ? Dims{words, layout_.outputs} : Dims{layout_.outputs, words};
      if (layout_.codes.source.tensor->dims == dims) return bits;
    }
    std::vector<int> sorted = widths;
    std::ranges::sort(sorted);
    refuse_shape(layout_.codes.source, fmt::format("{} outputs and {} inputs, in codes of one of {} bits",
                                                   layout_.outputs, layout_.inputs, fmt::join(sorted, ", ")));
  }

  /// The two share their names. AWQ packs its codes along the outputs, and GPTQ along the inputs.
  void claim_awq_or_gptq() {
    PackedTable& codes = layout_.codes;
    codes = {.source = take("qweight"), .bits = 4, .inputs_first = true};
    require_type(codes.source, {"I32"});
    const bool awq = codes.source.tensor->dims == Dims{layout_.inputs, words_for(layout_.outputs, 4)};
    layout_.method = awq ? "awq" : "gptq";
    codes.along_outputs = codes.interleaved = awq;
    if (!awq) {
      codes.bits = bits_of_codes({4, 8, 3, 2}, true);
      layout_.zeros_less_one = config_.zeros_less_one;
      layout_.said_symmetric = config_.symmetric;
    }
    take_scales("scales", true);
    if (!awq) take_groups_of_inputs("g_idx");
    PackedTable zeros = codes;
    zeros.source = take("qzeros");
    zeros.along_outputs = true;
    require_type(zeros.source, {"I32"});
    require_shape(zeros.source, {layout_.groups, words_for(layout_.outputs, codes.bits)});
    layout_.zeros = zeros;
  }

  /// compressed-tensors' integers in words, and its pairs of FP4 in bytes.
  void claim_packed() {
    PackedTable& codes = layout_.codes;
    codes = {.source = take("weight_packed"), .bits = 4};
    require_type(codes.source, {"I32", "U8"});
    if (codes.source.tensor->type == "I32") {
      codes.bits = bits_of_codes({4, 8, 3, 2, 5, 6, 7, 1}, false);
    } else {
      layout_.kind = StoredFormat::Codes::fp4;
      require_shape(codes.source, {layout_.outputs, ceil_div(layout_.inputs, 2)});
      layout_.divisor = take_if_there("weight_global_scale");
    }
    claim_compressed_parameters();
    // NVFP4, which these scales tell from MXFP4, is a thousand times off without it.
    if (layout_.scales.tensor->type == "F8_E4M3" && layout_.kind == StoredFormat::Codes::fp4 && !layout_.divisor) {
      layout_.divisor = take("weight_global_scale");
    }
    if (!layout_.divisor) return;
    require_type(*layout_.divisor, {"F32", "BF16", "F16"});
    if (as_table(layout_.divisor->tensor->dims) != Dims{1, 1}) refuse_shape(*layout_.divisor, "one number");
  }

  /// A code a byte.
  void claim_bytes() {
    const NamedTensor weight = take("weight");
    const std::string& type = weight.tensor->type;
    if (type != "I8" && type != "F8_E4M3") {
      weight.refuse(
          fmt::format("has the type {}; only BF16, F16 and F32, or I8 and F8_E4M3 with scales", excerpt(type)));
    }
    require_shape(weight, {layout_.outputs, layout_.inputs});
    layout_.codes = {.source = weight, .twos_complement = type == "I8"};
    if (type == "F8_E4M3") layout_.kind = StoredFormat::Codes::fp8;
    if (type == "I8" || !unclaimed_.contains(prefix_ + "weight_scale_inv")) return claim_compressed_parameters();
    layout_.method = "block";
    take_scales("weight_scale_inv", false);  // It multiplies, whatever its name says.
  }

  void claim_compressed_parameters() {
    layout_.method = "compressed-tensors";
    take_scales("weight_scale", false);
    take_groups_of_inputs("weight_g_idx");
    const std::string part = "weight_zero_point";
    const std::optional<NamedTensor> zeros = config_.has_zero_points ? take(part) : take_if_there(part);
    if (!zeros) return;
    if (layout_.kind != StoredFormat::Codes::integer) {
      if (!zeros->is_all_zero()) zeros->refuse("is not all zero, and floating-point codes have no zero point");
      return;
    }
    require_type(*zeros, {"I32", "I8"});
    if (zeros->tensor->type == "I8") {
      require_shape(*zeros, layout_.scales.tensor->dims);
      layout_.zeros = {.source = *zeros, .twos_complement = true};
    } else {
      require_shape(*zeros, {words_for(layout_.bands, layout_.codes.bits), layout_.groups});
      layout_.zeros = {.source = *zeros, .bits = layout_.codes.bits, .along_outputs = true};
    }
  }

  std::string prefix_;
  NamedTensors& unclaimed_;
  const QuantizationConfig& config_;
  QuantizedLayout layout_;
};

}  // namespace

std::optional<QuantizedLayout> claim_quantized(const TensorSpec& matrix, NamedTensors& unclaimed,
                                               const QuantizationConfig& config) {
  return Claim(matrix, unclaimed, config).run();
}

}  // namespace serve::detail
