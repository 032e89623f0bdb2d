#pragma once

#include <filesystem>
#include <string>

#include "src/loader/hub/http.hpp"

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

  /// Reads the variables that huggingface_hub reads, in its order; docs/downloads.md lists them.
  static HubSettings from_environment();
};

}  // namespace serve::detail
