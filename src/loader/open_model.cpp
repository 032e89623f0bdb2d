// From what the user calls a model to the model.
#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/model.hpp>

#include "src/loader/hub/hub.hpp"
#include "src/loader/model_files.hpp"
#include "src/support/words.hpp"

namespace serve {
namespace {

namespace fs = std::filesystem;

Model shape_alone(const std::string& name, const fs::path& config) {
  ModelShape shape = detail::read_shape(config);
  shape.stored = detail::configured_formats(config, shape);
  return synthetic_model(name, std::move(shape));
}

bool has_kernels(const fs::path& config) { return detail::simulated_only(detail::read_shape(config)).empty(); }

Model open_folder(const std::string& name, const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder / "config.json", error)) {
    constexpr const char* absent = "no config.json; a model is that and its safetensors (GGUF is not supported)";
    throw InputError(fmt::format("{}: {}", folder.string(), error ? error.message() : absent));
  }
  if (!has_kernels(folder / "config.json")) return shape_alone(name, folder / "config.json");
  Model model{.name = name, .shape = detail::read_shape(folder / "config.json"), .folder = folder};
  model.checkpoint = detail::open_checkpoint(folder, model.shape);
  detail::TokenLimits limits = detail::read_token_limits(folder, model.shape.vocabulary);
  model.stop_tokens = std::move(limits.stop_tokens);
  model.text_vocabulary = limits.text_vocabulary;
  return model;
}

bool has_safetensors(const fs::path& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder),
                             [](const auto& file) { return file.path().extension() == ".safetensors"; });
}

/// A mistyped `models/mine` has the form of a hub id, and should not read as a mere failure to download.
fs::path fetch_config(const std::string& id, const Progress& progress) {
  try {
    return detail::fetch_model_config(id, progress);
  } catch (const Error& error) {
    std::error_code ignored;
    if (!fs::is_directory(fs::path(id).parent_path(), ignored)) throw;
    throw InputError(fmt::format("{}: no such folder; taken as a hub id: {}", id, error.what()));
  }
}

Model download(const std::string& id, const Progress& progress) {
  // Whatever the config rules out is known before gigabytes of weights are fetched.
  if (!detail::cached_model(id)) {
    const fs::path config = fetch_config(id, progress);
    if (!has_kernels(config)) return shape_alone(id, config);
  }
  return open_folder(id, detail::fetch_model(id, progress));
}

}  // namespace

Model open_model(const std::string& name, const Progress& progress) {
  if (std::optional<Model> model = built_in_model(name)) return *std::move(model);
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (fs::is_directory(status)) return open_folder(name, name);
  if (fs::exists(status)) {
    const bool gguf = detail::lower_case(name).ends_with(".gguf");
    throw InputError(fmt::format("{}: {}", name, gguf ? "GGUF is not supported" : "a file; name the model's folder"));
  }
  if (detail::is_hub_id(name)) return download(name, progress);
  if (name.find('/') == std::string::npos) throw InputError(detail::unknown_name("model", name, built_in_models()));
  throw InputError(
      fmt::format("{}: {}", name, status.type() == fs::file_type::not_found ? "no such folder" : error.message()));
}

Model open_model_shape(const std::string& name, const Progress& progress) {
  if (std::optional<Model> model = built_in_model(name)) return *std::move(model);
  std::error_code ignored;
  const fs::path local = fs::path(name) / "config.json";
  const bool is_local = !name.empty() && fs::exists(local, ignored);
  if (!is_local && (fs::exists(name, ignored) || !detail::is_hub_id(name))) {
    return open_model(name);  // It says what is wrong.
  }
  const fs::path config = is_local ? local : fetch_config(name, progress);
  const bool tensors_tell = is_local && has_kernels(config) && detail::read_quantization(config).present;
  return tensors_tell && has_safetensors(name) ? open_model(name, progress) : shape_alone(name, config);
}

}  // namespace serve
