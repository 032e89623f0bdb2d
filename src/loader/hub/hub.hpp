#pragma once
// Models by hub id, kept in the cache that huggingface_hub uses.

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <serve/core/error.hpp>
#include <serve/core/progress.hpp>

#include "src/loader/hub/download.hpp"

namespace serve::detail {

/// An environment variable. One that is set to nothing counts as not set.
std::string variable(const char* name, const std::string& otherwise = "");
std::filesystem::path path_variable(const char* name, const std::filesystem::path& otherwise);

/// `$XDG_CACHE_HOME`, or else `~/.cache`.
std::filesystem::path user_cache_folder();

/// Where the hub and its cache are.
struct HubSettings {
  std::string endpoint;  ///< With no slash at the end.
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  Patience patience;

  /// Reads the variables that huggingface_hub reads, in its order; `servelab keys environment` lists them.
  static HubSettings from_environment();
};

/// The model is not in the cache, and the hub does not answer or HF_HUB_OFFLINE forbids asking it.
class HubUnreachable : public Error {
 public:
  using Error::Error;
};

/// Whether `text` has the form `org/name` or `org/name@revision`. A relative path can too, so look for a folder first.
bool is_hub_id(std::string_view text);

/// The folder with the model's configs, tokenizer, chat template and weights, downloading what the cache lacks.
/// If the hub cannot say where the revision stands now, a complete cached copy is used. Throws InputError for an id
/// that the hub refuses, and HubUnreachable.
std::filesystem::path fetch_model(const std::string& id, const Progress& progress,
                                  const HubSettings& settings = HubSettings::from_environment());

/// As fetch_model, but the folder may lack the weights and their index.
std::filesystem::path fetch_model_without_weights(const std::string& id, const Progress& progress,
                                                  const HubSettings& settings = HubSettings::from_environment());

/// The model's config.json. Nothing else is downloaded.
std::filesystem::path fetch_model_config(const std::string& id, const Progress& progress,
                                         const HubSettings& settings = HubSettings::from_environment());

/// The model's folder if the cache holds its config, its tokenizer and all its weights. Uses no network.
std::optional<std::filesystem::path> cached_model(const std::string& id,
                                                  const HubSettings& settings = HubSettings::from_environment());

inline constexpr const char* weights_index_file = "model.safetensors.index.json";
inline constexpr const char* single_weights_file = "model.safetensors";

/// `indexed` are the files that the index names, if there is one. Beside the single file it counts only if it names
/// that too, as it does where the MTP head has a file of its own. Otherwise it is left from an earlier save.
inline std::set<std::string> weight_files(bool has_single_file, std::set<std::string> indexed) {
  if (indexed.empty() || (has_single_file && !indexed.contains(single_weights_file))) return {single_weights_file};
  return indexed;
}

}  // namespace serve::detail
