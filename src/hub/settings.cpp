#include "src/hub/settings.hpp"

#include <algorithm>
#include <cstdlib>

#include <pwd.h>
#include <unistd.h>

#include "src/core/files.hpp"
#include "src/core/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;

fs::path home_folder() {
  if (std::string home = variable("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user == nullptr ? "." : user->pw_dir;
}

std::string find_token(const fs::path& file) {
  std::string token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN"));
  const bool from_file = token.empty() && access(file.c_str(), R_OK) == 0;
  if (from_file) token = read_text(file, 1 << 16);
  token = std::string(trim(token));
  if (std::ranges::any_of(token, [](unsigned char letter) { return letter <= ' ' || letter > '~'; })) {
    throw InputError((from_file ? file.string() : "HF_TOKEN") + ": a token is one word of ASCII characters");
  }
  return token;
}

}  // namespace

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

/// Job scripts and container files often leave a `~` unexpanded.
fs::path path_variable(const char* name, const fs::path& otherwise) {
  const std::string value = variable(name, otherwise.string());
  return value == "~" || value.starts_with("~/") ? home_folder().string() + value.substr(1) : value;
}

fs::path user_cache_folder() { return path_variable("XDG_CACHE_HOME", home_folder() / ".cache"); }

HubSettings HubSettings::from_environment() {
  const fs::path home = path_variable("HF_HOME", user_cache_folder() / "huggingface");
  const std::string offline = lower_case(variable("HF_HUB_OFFLINE"));
  HubSettings settings{
      .endpoint = variable("HF_ENDPOINT", "https://huggingface.co"),
      .cache = path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub")),
      .token = find_token(path_variable("HF_TOKEN_PATH", home / "token")),
      .offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on",
  };
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  return settings;
}

}  // namespace serve::detail
