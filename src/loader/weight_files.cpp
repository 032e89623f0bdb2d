// Finds each tensor of a shape in a folder's files.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/error.hpp>
#include <serve/model/tensors.hpp>

#include "src/loader/hub/hub.hpp"
#include "src/loader/model_files.hpp"
#include "src/loader/quantized_layout.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;
constexpr const char* embedding_name = "embed_tokens.weight";
constexpr const char* head_name = "lm_head.weight";

std::string without_prefix(std::string_view name) {
  for (const std::string_view prefix : {"model.language_model.", "model."}) {
    if (name.starts_with(prefix)) return std::string(name.substr(prefix.size()));
  }
  return std::string(name);
}

/// The vision tower, the MTP head unless it is wanted, the rotary frequencies that transformers once saved, and the
/// scales of another engine's KV cache.
bool is_unused(std::string_view stored_name, bool wants_mtp) {
  const std::string name = without_prefix(stored_name);
  constexpr std::array endings{".rotary_emb.inv_freq", ".q_scale",      ".k_scale",     ".v_scale", ".kv_scale",
                               ".q_zero_point",        ".k_zero_point", ".v_zero_point"};
  return name.starts_with("visual.") || (name.starts_with("mtp.") && !wants_mtp) ||
         std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

StoredFormat format_of_floats(const StoredTensor& tensor) {
  const Form form = tensor.type == "BF16" ? Form::bf16 : tensor.type == "F16" ? Form::fp16 : Form::fp32;
  return {.name = tensor.type, .bytes = tensor.bytes, .form = form};
}

/// Judged by the name alone, since the files of the hub's cache are links that lead out of their folder.
bool stays_in_folder(const std::string& name) {
  const fs::path path = name;
  const bool printable = std::none_of(name.begin(), name.end(), [](unsigned char letter) { return letter < ' '; });
  return printable && path.has_filename() && path.is_relative() && std::count(path.begin(), path.end(), "..") == 0;
}

/// Says what a folder without weights holds instead.
[[noreturn]] void refuse_folder(const fs::path& folder) {
  std::set<fs::path> extensions;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    extensions.insert(entry.path().extension());
  }
  std::string_view hint;
  if (extensions.contains(".safetensors")) {
    hint = "; shards need their index";
  } else if (extensions.contains(".gguf")) {
    hint = "; GGUF is not supported, so use the model that it was converted from";
  } else if (extensions.contains(".bin") || extensions.contains(".pth")) {
    hint = "; PyTorch's .bin and .pth files are not supported, so save the model again with transformers";
  }
  throw InputError(fmt::format("{}: no model.safetensors or model.safetensors.index.json{}", folder.string(), hint));
}

class WeightFiles final : public Checkpoint {
 public:
  WeightFiles(fs::path folder, bool wants_mtp) : folder_(std::move(folder)), wants_mtp_(wants_mtp) {
    std::error_code ignored;
    const bool has_single = fs::exists(folder_ / single_weights_file, ignored);
    const bool has_index = fs::exists(folder_ / weights_index_file, ignored);
    if (!has_single && !has_index) refuse_folder(folder_);
    if (has_single) {
      const SafetensorsFile& file = open(single_weights_file);
      for (const auto& [name, tensor] : file.tensors()) {
        if (!is_unused(name, wants_mtp_)) add(name, file);
      }
    }
    if (has_index) follow(folder_ / weights_index_file, has_single);
    if (wants_mtp &&
        std::ranges::none_of(places_, [](const auto& place) { return place.first.starts_with("mtp.fc."); })) {
      throw InputError(folder_.string() +
                       ": the checkpoint has no MTP head, which transformers drops when it saves one");
    }
  }

  std::shared_ptr<const Checkpoint> reopened(ModelShape& shape) const override {
    return open_checkpoint(folder_, shape);
  }

  /// Leaves one matrix under the embedding's name and returns true, unless there are two that differ.
  bool tie_head() {
    // A quantized head is not the embedding any more.
    const auto is_there = [&](const char* name) { return places_.contains(name); };
    if (std::ranges::any_of(std::array{"lm_head.qweight", "lm_head.weight_packed"}, is_there)) return false;
    auto head = places_.extract(head_name);
    if (head.empty()) return true;
    const auto [embedding, was_absent] = places_.emplace(embedding_name, head.mapped());
    if (was_absent || same_values(embedding->second, head.mapped())) return true;
    places_.insert(std::move(head));
    return false;
  }

  /// Finds every tensor of the shape, and refuses any that is left over.
  void claim(const ModelShape& shape, const QuantizationConfig& config) {
    NamedTensors unclaimed = places_;
    for (const TensorSpec& wanted : tensors_of(shape)) {
      if (auto layout = wanted.role ? claim_quantized(wanted, unclaimed, config) : std::nullopt) {
        if (!config.present) layout->codes.source.refuse("is quantized, but config.json has no quantization_config");
        layouts_.emplace(wanted.name, *std::move(layout));
      } else {
        check_floats(wanted, unclaimed);
      }
    }
    for (const auto& [name, place] : unclaimed) {
      // AutoGPTQ gave every quantized matrix a bias, of zeros if it had none.
      const bool idle_bias = name.ends_with(".bias") &&
                             layouts_.contains(name.substr(0, name.rfind('.')) + ".weight") && place.is_all_zero();
      if (!idle_bias) place.refuse("is unknown: config.json has no use for it");
    }
  }

  /// Of every matrix, if any is quantized.
  std::map<std::string, StoredFormat> formats(const ModelShape& shape) {
    std::map<std::string, StoredFormat> formats;
    if (layouts_.empty()) return formats;
    for (const TensorSpec& tensor : tensors_of(shape)) {
      if (!tensor.role) continue;
      const auto matrix = quantized(tensor.name);
      if (matrix && matrix->was_recentred()) reading_ += "\nrecentred " + tensor.name;
      formats[tensor.name] = matrix ? matrix->format() : format_of_floats(*places_.at(tensor.name).tensor);
    }
    return formats;
  }

  void read(const std::string& name, std::int64_t first, std::int64_t count, float* values) const override {
    if (const auto matrix = quantized(name)) {
      const QuantizedLayout& layout = layouts_.at(name);
      const std::int64_t width = layout.inputs;
      if (first < 0 || count < 0 || count > layout.outputs * width - first) {
        throw Error(fmt::format("{}: {} has no {} values from element {} on", folder_.string(), name, count, first));
      }
      std::vector<float> rows(ceil_div(first % width + count, width) * width);
      matrix->read_floats(static_cast<int>(first / width), static_cast<int>(std::ssize(rows) / width), rows.data());
      std::copy_n(rows.begin() + first % width, count, values);
      return;
    }
    const auto found = places_.find(name);
    if (found == places_.end()) throw Error(fmt::format("{}: no tensor is called {}", folder_.string(), name));
    found->second.file->read(*found->second.tensor, first, count, values);
  }

  std::shared_ptr<const QuantizedMatrix> quantized(const std::string& name) const override {
    const auto found = layouts_.find(name);
    return found == layouts_.end() ? nullptr : std::make_shared<const QuantizedMatrix>(found->second);
  }

  std::string identity() const override {
    std::string text = reading_;
    for (const auto& [name, file] : files_) {
      text += "\n" + file.identity();
    }
    return text;
  }

  /// Notes what, beside the files of weights, decides the values that are read.
  void remember_reading(const QuantizationConfig& config) {
    std::error_code ignored;
    reading_ = fmt::format("{} {} [{}] [{}]", fs::canonical(folder_, ignored).string(), config.zeros_less_one,
                           fmt::join(config.group_widths, " "), fmt::join(config.group_heights, " "));
    for (const auto& [name, place] : places_) {
      reading_ += fmt::format("\n{} {} {}", name, place.file->path().filename().string(), place.tensor->offset);
    }
  }

 private:
  void check_floats(const TensorSpec& wanted, NamedTensors& unclaimed) const {
    const auto found = unclaimed.extract(wanted.name);
    if (found.empty()) {
      // What is left of its module shows a quantized matrix whose codes have gone astray.
      const std::string module = wanted.name.substr(0, wanted.name.rfind('.') + 1);
      const auto rest = wanted.role ? unclaimed.lower_bound(module) : unclaimed.end();
      const bool has_rest =
          rest != unclaimed.end() && rest->first.starts_with(module) && !rest->first.ends_with(".bias");
      throw InputError(fmt::format(
          "{}: tensor {} is missing, though config.json calls for it{}", folder_.string(), excerpt(wanted.name),
          has_rest ? ", and " + excerpt(rest->second.stored_name) + " cannot stand for it" : ""));
    }
    const NamedTensor& place = found.mapped();
    if (place.tensor->float_bytes() == 0) {
      place.refuse(fmt::format("has the type {}; only BF16, F16 and F32 are supported", excerpt(place.tensor->type)));
    }
    if (place.tensor->dims != wanted.dims) {
      place.refuse(fmt::format("has the shape {}, but config.json calls for {}", excerpt(place.tensor->dims),
                               excerpt(wanted.dims)));
    }
  }

  static bool same_values(const NamedTensor& left, const NamedTensor& right) {
    constexpr std::int64_t piece = std::int64_t{1} << 18;
    const int width = left.tensor->float_bytes();
    if (width == 0 || right.tensor->float_bytes() == 0 || left.tensor->dims != right.tensor->dims) return false;
    const std::int64_t elements = left.tensor->bytes / width;
    std::vector<float> left_values(piece);
    std::vector<float> right_values(piece);
    for (std::int64_t first = 0; first < elements && left_values == right_values; first += piece) {
      left.file->read(*left.tensor, first, std::min(piece, elements - first), left_values.data());
      right.file->read(*right.tensor, first, std::min(piece, elements - first), right_values.data());
    }
    return left_values == right_values;
  }

  const SafetensorsFile& open(const std::string& name) {
    return files_.try_emplace(name, folder_ / name).first->second;
  }

  void add(const std::string& name, const SafetensorsFile& file) {
    const auto stored = file.tensors().find(name);
    if (stored == file.tensors().end()) NamedTensor{name, &file}.refuse("is missing, though the index puts it here");
    const NamedTensor place{name, &file, &stored->second};
    if (!places_.emplace(without_prefix(name), place).second) place.refuse("is stored twice, under two prefixes");
  }

  void follow(const fs::path& index_file, bool has_single) {
    const Json json = read_object(index_file);
    const Fields index(json, index_file.string() + ": ");
    const Json* weight_map = index.find("weight_map");
    if (weight_map == nullptr || !weight_map->is_object()) index.refuse("weight_map", "expected an object");
    std::set<std::string> indexed;
    for (const auto& [name, shard] : weight_map->items()) {
      if (!shard.is_string() || !stays_in_folder(shard)) {
        throw InputError(fmt::format("{}: tensor {} is put in {}, which is not a file of this folder",
                                     index_file.string(), excerpt(name), excerpt(shard)));
      }
      indexed.insert(shard.get<std::string>());
    }
    std::set<std::string> shards = weight_files(has_single, indexed);
    if (has_single) shards.erase(single_weights_file);  // All of it is taken already.
    for (const auto& [name, shard] : weight_map->items()) {
      if (shards.contains(shard) && !is_unused(name, wants_mtp_)) add(name, open(shard));
    }
  }

  fs::path folder_;
  bool wants_mtp_;
  std::map<std::string, SafetensorsFile> files_;
  NamedTensors places_;
  std::map<std::string, QuantizedLayout> layouts_;  ///< By the names of tensors_of().
  std::string reading_;
};

}  // namespace

std::shared_ptr<const Checkpoint> open_checkpoint(const fs::path& folder, ModelShape& shape) {
  auto files = std::make_shared<WeightFiles>(folder, shape.mtp);
  const QuantizationConfig config = read_quantization(folder / "config.json");
  shape.tied_head = shape.tied_head && files->tie_head();
  files->claim(shape, config);
  files->remember_reading(config);
  shape.stored = files->formats(shape);
  return files;
}

}  // namespace serve::detail
