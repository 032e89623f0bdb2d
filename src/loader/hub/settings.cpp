#include <algorithm>
#include <cctype>
#include <cstdlib>

#include <pwd.h>
#include <unistd.h>

#include "src/loader/hub/hub.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;

fs::path home_folder() {
  if (std::string home = variable("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user == nullptr ? "." : user->pw_dir;
}

bool is_on(const std::string& value) { return parse_truth(value).value_or(false); }

/// Python's os.path.expandvars, which leaves a variable that is not set as it is written.
std::string with_variables(std::string_view text) {
  std::string expanded;
  for (std::size_t dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    expanded += text.substr(0, dollar);
    text.remove_prefix(dollar);
    const bool in_braces = text.starts_with("${") && text.find('}') != std::string_view::npos;
    const auto is_in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    const std::size_t end =
        in_braces ? text.find('}') + 1 : std::find_if_not(text.begin() + 1, text.end(), is_in_name) - text.begin();
    const char* value = std::getenv(std::string(in_braces ? text.substr(2, end - 3) : text.substr(1, end - 1)).c_str());
    expanded += value == nullptr ? text.substr(0, end) : value;
    text.remove_prefix(end);
  }
  return expanded + std::string(text);
}

/// 0 stands for the default, as it does in huggingface_hub.
void read_timeout(const char* name, std::chrono::seconds& timeout) {
  constexpr double longest = 86'400;
  const std::optional<double> given = parse_number(variable(name, "0"));
  if (!given || *given < 0) throw InputError(std::string(name) + ": expected a number of seconds");
  if (*given > 0) timeout = std::chrono::ceil<std::chrono::seconds>(Duration(std::min(*given, longest)));
}

std::string find_token(const fs::path& file) {
  if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return {};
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

/// Job scripts and container files often leave a `~` or a `$SCRATCH` unexpanded.
fs::path path_variable(const char* name, const fs::path& otherwise) {
  const std::string value = variable(name);
  if (value.empty()) return otherwise;
  return with_variables(value == "~" || value.starts_with("~/") ? home_folder().string() + value.substr(1) : value);
}

fs::path user_cache_folder() { return path_variable("XDG_CACHE_HOME", home_folder() / ".cache"); }

HubSettings HubSettings::from_environment() {
  const fs::path home = path_variable("HF_HOME", user_cache_folder() / "huggingface");
  HubSettings settings{
      .endpoint = variable("HF_ENDPOINT", "https://huggingface.co"),
      .cache = path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub")),
      .token = find_token(path_variable("HF_TOKEN_PATH", home / "token")),
      .offline = is_on(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE"))),
  };
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  read_timeout("HF_HUB_ETAG_TIMEOUT", settings.patience.answer);
  read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.patience.stall);
  return settings;
}

}  // namespace serve::detail
