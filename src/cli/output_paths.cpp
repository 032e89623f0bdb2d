#include "src/cli/output_paths.hpp"

#include <filesystem>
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
  for (const std::string& input : inputs) {
    std::error_code ignored;
    if (input != "-" && std::filesystem::exists(input, ignored)) taken.insert(resolved_path(input));
  }
  for (const std::string& output : outputs) {
    if (output.empty() || output == "/dev/null" || taken.insert(resolved_path(output)).second) continue;
    throw InputError(fmt::format("'{}' is named for two files, and one would overwrite the other", output));
  }
}

}  // namespace serve::detail
