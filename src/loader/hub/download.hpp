#pragma once
// Downloads one address to one file, which is whole and checked once it has its name.

#include <filesystem>
#include <optional>
#include <string>

#include <serve/core/progress.hpp>
#include <serve/core/types.hpp>

#include "src/loader/checksum.hpp"
#include "src/loader/hub/http.hpp"

namespace serve::detail {

struct Download {
  HttpRequest request;
  std::filesystem::path destination;
  std::string name;  ///< What messages and progress call the file.
  std::string hash;  ///< Lower-case hexadecimal. Required: nothing else shows that resumed parts belong together.
  HashKind hash_kind = HashKind::sha256;
  std::optional<Bytes> size;
  std::filesystem::path lock;  ///< Keeps other processes out; `<destination>.lock` if empty.
};

/// Does nothing if the destination is there, with the right size where that is known. Otherwise continues
/// `<destination>.incomplete`, checks it and renames it. Throws NetworkError once patience runs out, InputError if the
/// server refuses the file, and Error for a wrong checksum or a full disk.
void download(const Download& file, const Progress& progress);

}  // namespace serve::detail
