#pragma once
// Every parser of ours, each with the code that first uses what it accepts.

#include <filesystem>
#include <span>
#include <string_view>

namespace serve::test {

struct FuzzedParser {
  std::string_view name;  ///< Also its folder in corpus/.
  void (*read)(std::string_view bytes, const std::filesystem::path& scratch);

  /// False if the input is refused as a user's mistake. Any other exception is a fault of ours, and is let through.
  bool accepts(std::string_view bytes, const std::filesystem::path& scratch) const;
};

std::span<const FuzzedParser> fuzzed_parsers();

}  // namespace serve::test
