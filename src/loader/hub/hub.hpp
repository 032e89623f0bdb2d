#pragma once
// Models by hub id, kept in the cache that huggingface_hub uses.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <serve/core/error.hpp>
#include <serve/core/progress.hpp>

#include "src/loader/hub/settings.hpp"

namespace serve::detail {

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

}  // namespace serve::detail
