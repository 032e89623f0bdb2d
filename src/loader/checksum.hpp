#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace serve::detail {

enum class HashKind {
  sha256,
  git_blob,  ///< Git's name for a file: the SHA-1 of "blob <size>\0" and the content.
};

/// In lower-case hexadecimal.
std::string hash_file(const std::filesystem::path& path, HashKind kind);

std::string sha256(std::string_view bytes);

}  // namespace serve::detail
