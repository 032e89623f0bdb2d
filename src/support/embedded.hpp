#pragma once
// Files that cmake/embed.cmake builds into the program.

#include <span>
#include <string_view>

namespace serve::detail {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// profiles/*.toml
std::span<const EmbeddedFile> shipped_profiles();

}  // namespace serve::detail
