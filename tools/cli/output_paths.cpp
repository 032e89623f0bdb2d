#include "tools/cli/output_paths.hpp"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <set>

#include <fmt/format.h>

#include <serve/core/error.hpp>

namespace serve::detail {
namespace {

/// The same for every spelling of a file, even of one that is not there yet. A stream stays as it was written, since
/// /dev/stdout and /dev/stderr may lead to one terminal.
std::filesystem::path resolved_path(const std::string& path) {
  std::error_code error;
  if (path == "-" || std::filesystem::is_other(path, error)) return path;
  std::filesystem::path resolved = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  if (error) return path;
  return resolved;
}

}  // namespace

void require_separate_files(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs) {
  std::set<std::filesystem::path> taken;
  for (const std::string& name : inputs) {
    std::error_code ignored;
    const std::string input = name == "-" ? "/dev/stdin" : name;  // The shell may have opened a file there.
    if (std::filesystem::exists(input, ignored)) taken.insert(resolved_path(input));
  }
  for (const std::string& output : outputs) {
    if (output.empty() || output == "/dev/null" || taken.insert(resolved_path(output)).second) continue;
    throw InputError(fmt::format("'{}' is named for two files, and one would overwrite the other", output));
  }
}

bool is_standard_output(const std::string& path) { return path == "-" || path == "/dev/stdout" || path == "/dev/fd/1"; }

std::vector<std::string> files_of_model(const std::string& name) {
  std::vector<std::string> files{name};
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(name, ignored)) {
    const std::string file = entry.path().filename();
    if (file.find(".safetensors") != std::string::npos || file.ends_with("config.json") || file == "tokenizer.json" ||
        file == "chat_template.jinja") {
      files.push_back(entry.path());
    }
  }
  return files;
}

std::vector<std::string> inputs_of(const EngineSettings& settings, std::vector<std::string> others) {
  const EngineOptions& options = settings.options;
  others.insert(others.end(), {options.device, options.replay_steps, options.acceptance_from});
  std::ranges::copy(files_of_model(settings.model), std::back_inserter(others));
  for (const auto& [parameter, value] : options.settings) {
    others.push_back(value);
  }
  return others;
}

}  // namespace serve::detail
