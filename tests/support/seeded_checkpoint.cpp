#include "tests/support/seeded_checkpoint.hpp"

#include <cmath>
#include <fstream>

#include <fmt/format.h>

#include <serve/core/random.hpp>
#include <serve/model/tensors.hpp>
#include <serve/quant/floats.hpp>

#include "src/support/json.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;
using detail::Json;

/// How a seeded model is stored. `unused` are tensors that a loader has to pass over.
struct Layout {
  std::string type;
  std::string prefix;
  int shards = 0;
  std::vector<std::string> unused;
  bool mtp = false;
};

const std::map<std::string, Layout> layouts = {
    {"qwen3.5-tied", {"BF16", "model.language_model.", 3, {"model.visual.pos_embed.weight", "mtp.norm.weight"}}},
    {"qwen3.5-untied", {.type = "F32", .prefix = "model.", .mtp = true}},
    {"qwen3.5-thin", {"BF16", "model.language_model."}},
    {"llama", {"F16", "model.", 2, {"model.layers.0.self_attn.rotary_emb.inv_freq"}}},
    {"qwen2", {"BF16", "model."}},
    {"qwen3", {"BF16", "model.", 1}},
};

std::pair<double, double> centre_and_spread(const detail::TensorSpec& tensor, const ModelShape& shape) {
  if (tensor.name.ends_with("A_log")) return {-2.5, 3.5};
  if (tensor.name.ends_with("norm.weight")) {
    const bool zero_centred = shape.family == Family::qwen3_5 && !tensor.name.ends_with("linear_attn.norm.weight");
    return {zero_centred ? 0 : 1, 0.5};
  }
  if (tensor.dims.size() != 2) return {0, 0.5};
  // Each product keeps the variance of its input, and the logits have a deviation of about 2.
  const double gain = tensor.name == "embed_tokens.weight" || tensor.name == "lm_head.weight" ? 2 : 1;
  return {0, gain * std::sqrt(3 / static_cast<double>(tensor.dims[1]))};
}

std::vector<float> seeded_values(const detail::TensorSpec& tensor, const ModelShape& shape) {
  std::uint64_t seed = 0;
  for (const char letter : tensor.name) {
    seed = scramble(seed + letter);
  }
  const auto [centre, spread] = centre_and_spread(tensor, shape);
  std::vector<float> values(tensor.elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(centre + spread * (2 * random_unit(seed, i) - 1));
  }
  if (tensor.name.ends_with("conv1d.weight")) {
    // The first key head is so faint that it shows where the epsilon of its normalisation is added.
    const DeltaNetShape& net = shape.delta_net();
    for (int i = net.key_width() * net.conv_taps; i < (net.key_width() + net.key_size) * net.conv_taps; ++i) {
      values[i] *= 0x1p-10F;
    }
  }
  return values;
}

template <class Value>
void append(std::string& bytes, Value value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void write(const fs::path& path, const std::string& bytes) { std::ofstream(path, std::ios::binary) << bytes; }

}  // namespace

TensorMap seeded_tensors(const ModelShape& shape, const std::string& type, const std::string& prefix) {
  TensorMap tensors;
  for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
    const bool stays_wide = tensor.name.ends_with("A_log") || tensor.name.ends_with("linear_attn.norm.weight");
    const std::string name =
        tensor.name == "lm_head.weight" || tensor.name.starts_with("mtp.") ? tensor.name : prefix + tensor.name;
    tensors[name] = {stays_wide ? "F32" : type, tensor.dims, seeded_values(tensor, shape)};
  }
  return tensors;
}

std::string safetensors_bytes(const TensorMap& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t start = data.size();
    for (const float value : tensor.values) {
      if (tensor.type == "BF16") {
        append(data, BFloat16::from(value));
      } else if (tensor.type == "F16") {
        append(data, Float16::from(value));
      } else {
        append(data, value);
      }
    }
    header[name] = {{"dtype", tensor.type}, {"shape", tensor.dims}, {"data_offsets", {start, data.size()}}};
  }
  const std::string text = header.dump();  // not padded, so the tensors are rarely aligned
  std::string bytes;
  append(bytes, std::uint64_t{text.size()});
  return bytes + text + data;
}

void write_weights(const fs::path& folder, const TensorMap& tensors, int shards) {
  if (shards == 0) {
    write(folder / "model.safetensors", safetensors_bytes(tensors));
    return;
  }
  std::map<std::string, TensorMap> files;
  Json weight_map;
  for (const auto& [name, tensor] : tensors) {
    const std::string file =
        fmt::format("model.safetensors-{:05}-of-{:05}.safetensors", weight_map.size() % shards + 1, shards);
    files[file][name] = tensor;
    weight_map[name] = file;
  }
  for (const auto& [file, held] : files) {
    write(folder / file, safetensors_bytes(held));
  }
  write(folder / "model.safetensors.index.json", Json{{"weight_map", weight_map}}.dump());
}

std::vector<std::string> seeded_models() {
  std::vector<std::string> names;
  names.reserve(layouts.size());
  for (const auto& [name, layout] : layouts) {
    names.push_back(name);
  }
  return names;
}

Model seeded_model(const std::string& name) {
  static const ScratchFolder scratch;
  const Layout& layout = layouts.at(name);
  const fs::path folder = scratch.path() / name;
  if (fs::create_directory(folder)) {
    fs::copy_file(source_path("tests/data/seeded/" + name + ".json"), folder / "config.json");
    const Model shaped = open_model_shape(folder);
    TensorMap tensors = seeded_tensors((layout.mtp ? with_mtp(shaped) : shaped).shape, layout.type, layout.prefix);
    for (const std::string& unused : layout.unused) {
      tensors[unused] = {layout.type, {3}, {1, 2, 3}};
    }
    write_weights(folder, tensors, layout.shards);
  }
  return open_model(folder);
}

}  // namespace serve::test
