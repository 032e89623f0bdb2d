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

/// Differs between any two builds whose code or constants differ, in the program or in a library that it started with.
/// It is made of the linker's build ids, and of the content of any file that has none. Empty if it cannot be told.
const std::string& build_identity();

}  // namespace serve::detail
