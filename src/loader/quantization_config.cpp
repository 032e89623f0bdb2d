#include "src/loader/fields.hpp"
#include "src/loader/model_files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr int largest_group = 1 << 24;

bool is_set(const Fields& fields, const std::string& key) {
  const Json* value = fields.find(key);
  return value != nullptr && !value->empty() && *value != false;
}

/// -1 stands for a whole row.
void read_group_size(const Fields& fields, QuantizationConfig& config) {
  const Json* size = fields.find("group_size");
  if (size != nullptr && *size != -1) config.group_widths.push_back(fields.size("group_size", largest_group));
}

void read_block_size(const Fields& fields, const std::string& key, QuantizationConfig& config) {
  const Json* block = fields.find(key);
  if (block == nullptr) return;
  const auto is_size = [](const Json& side) { return is_whole(side) && side >= 1 && side <= largest_group; };
  if (!block->is_array() || block->size() != 2 || !is_size(block->front()) || !is_size(block->back())) {
    fields.refuse(key, "expected a height and a width");
  }
  config.group_heights.push_back(block->front().get<int>());
  config.group_widths.push_back(block->back().get<int>());
}

void read_awq(const Fields& fields, QuantizationConfig& config) {
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (lower_case(fields.text(key, "gemm")) != "gemm") fields.refuse(key, "only AWQ's gemm layout is supported");
  }
  if (fields.text("backend", "") == "llm-awq") fields.refuse("backend", "only AWQ's gemm layout is supported");
  read_group_size(fields, config);
}

void read_gptq(const Fields& fields, QuantizationConfig& config) {
  constexpr const char* supported = "only GPTQ's layouts gptq and gptq_v2 are supported";
  const char* key = fields.find("checkpoint_format") != nullptr ? "checkpoint_format" : "format";
  const std::string layout = lower_case(fields.text(key, "gptq"));
  if (layout != "gptq" && layout != "gptq_v2") fields.refuse(key, supported);
  if (is_set(fields, "is_marlin_format")) fields.refuse("is_marlin_format", supported);
  if (is_set(fields, "rotation")) fields.refuse("rotation", "rotated activations are not supported");
  config.zeros_less_one = layout == "gptq";
  config.symmetric = fields.flag("sym", true);
  config.reorders_inputs = fields.flag("desc_act", false) && !fields.flag("static_groups", false);
  read_group_size(fields, config);
  for (const Fields& exception : fields.entries("dynamic")) {
    config.reorders_inputs = config.reorders_inputs && exception.flag("desc_act", true);
    config.symmetric = config.symmetric || exception.flag("sym", false);
    read_group_size(exception, config);
  }
}

/// AutoRound chooses the codes, and packs them as AWQ or GPTQ does. Its own packing is GPTQ's second.
void read_auto_round(const Fields& fields, QuantizationConfig& config) {
  const char* key = fields.find("packing_format") != nullptr ? "packing_format" : "backend";
  const std::string packing = lower_case(fields.text(key, "auto_round:auto_gptq"));
  const auto names = [&](const char* word) { return packing.find(word) != std::string::npos; };
  if (names("marlin") || (!names("gptq") && !names("awq") && packing != "auto_round")) {
    fields.refuse(key, "only the packings of GPTQ and AWQ are supported");
  }
  if (!fields.text("data_type", "int").starts_with("int")) fields.refuse("data_type", "only integers are supported");
  for (const char* rotation : {"rotation_config", "hadamard_config", "transform_config"}) {
    if (is_set(fields, rotation)) fields.refuse(rotation, "rotated activations are not supported");
  }
  config.zeros_less_one = names("gptq") && !names("gptqmodel");
  config.symmetric = fields.flag("sym", true);
  read_group_size(fields, config);
  for (const Fields& exception : fields.entries("extra_config")) {
    read_group_size(exception, config);
  }
}

void read_compressed_tensors(const Fields& fields, QuantizationConfig& config) {
  if (is_set(fields, "transform_config")) fields.refuse("transform_config", "rotated activations are not supported");
  const Fields sparsity = fields.object("sparsity_config");
  if (sparsity.text("format", "dense") != "dense") sparsity.refuse("format", "sparse storage is not supported");
  const std::vector<Fields> groups = fields.entries("config_groups");
  config.has_zero_points = config.reorders_inputs = !groups.empty();
  for (const Fields& group : groups) {
    const Fields weights = group.object("weights");
    const Json* order = weights.find("actorder");
    config.has_zero_points = config.has_zero_points && !weights.flag("symmetric", true);
    config.reorders_inputs = config.reorders_inputs && order != nullptr && (*order == "group" || *order == true);
    const std::string type = lower_case(weights.text("type", "int"));
    if (type != "int" && type != "float") weights.refuse("type", "the supported types are int and float");
    const int bits = weights.size("num_bits", 32, 8);
    if (type == "float" && bits != 4 && bits != 8) weights.refuse("num_bits", "the supported floats are FP8 and FP4");
    read_group_size(weights, config);
    read_block_size(weights, "block_structure", config);
  }
}

QuantizationConfig read_method(const Fields& fields, const std::string& method) {
  QuantizationConfig config{.present = true};
  if (method == "awq") {
    read_awq(fields, config);
  } else if (method == "gptq") {
    read_gptq(fields, config);
  } else if (method == "auto-round" || method == "intel/auto-round") {
    read_auto_round(fields, config);
  } else if (method == "compressed-tensors") {
    read_compressed_tensors(fields, config);
  } else if (method == "fp8") {
    read_block_size(fields, "weight_block_size", config);
  } else {
    fields.refuse("quant_method",
                  "unsupported; the supported methods are awq, gptq, auto-round, compressed-tensors and fp8");
  }
  return config;
}

}  // namespace

void visit_quantization(const std::filesystem::path& config_file,
                        const std::function<void(const Fields&, const std::string& method)>& read) {
  const auto visit = [&](const Fields& fields, std::optional<std::string> usual_method) {
    read(fields, canonical_name(fields.text("quant_method", std::move(usual_method))));
  };
  const Json json = read_object(config_file);
  const Fields top(json, config_file.string() + ": ");
  for (const Fields& holder : {top, top.object("text_config")}) {
    // The second is what compressed-tensors first called it.
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (holder.find(key) != nullptr) return visit(holder.object(key), {});
    }
  }
  // AutoGPTQ kept it in a file of its own.
  const std::filesystem::path apart = config_file.parent_path() / "quantize_config.json";
  std::error_code ignored;
  if (!std::filesystem::exists(apart, ignored)) return;
  const Json gptq = read_object(apart);
  visit(Fields(gptq, apart.string() + ": "), "gptq");
}

QuantizationConfig read_quantization(const std::filesystem::path& config_file) {
  QuantizationConfig config;
  visit_quantization(config_file,
                     [&](const Fields& fields, const std::string& method) { config = read_method(fields, method); });
  return config;
}

}  // namespace serve::detail
