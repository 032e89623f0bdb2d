#pragma once
// One safetensors file: the length of a JSON header in 8 bytes, the header, and the tensors' little-endian bytes.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/types.hpp>

#include "src/loader/fields.hpp"
#include "src/support/files.hpp"

namespace serve::detail {

struct StoredTensor {
  std::string type;  ///< As the header spells it: "BF16", "I32".
  std::vector<std::int64_t> dims;
  Bytes offset = 0;  ///< From the start of the file.
  Bytes bytes = 0;

  /// 0 unless the type is BF16, F16 or F32.
  int float_bytes() const;
};

class SafetensorsFile {
 public:
  /// Reads the header. Throws InputError unless every tensor lies within the file and apart from the others, and
  /// every one of a known type is as long as its shape says.
  explicit SafetensorsFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

  /// Widens `count` values of a floating-point tensor. The file is mapped a window at a time and only for the call, so
  /// loading takes neither memory nor address space beyond the packed weights. Safe on several threads at once.
  void read(const StoredTensor& tensor, std::int64_t first, std::int64_t count, float* values) const;
  /// All of a tensor's bytes, which are not aligned.
  FileWindow map(const StoredTensor& tensor) const;

  /// Changes when the file does: it is made of the file's place on the disk, its size and its times.
  std::string identity() const;

 private:
  std::string read_header();
  void check_extents() const;
  Bytes size() const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;
  std::map<std::string, StoredTensor> tensors_;
  std::map<std::string, std::string> metadata_;
};

/// A tensor of one of a checkpoint's files, which must outlive this.
struct NamedTensor {
  std::string stored_name;
  const SafetensorsFile* file = nullptr;
  const StoredTensor* tensor = nullptr;

  FileWindow map() const { return file->map(*tensor); }

  bool is_all_zero() const {
    const FileWindow window = map();
    return std::count(window.data(), window.data() + tensor->bytes, std::byte{0}) == tensor->bytes;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    throw InputError(fmt::format("{}: tensor {} {}", file->path().string(), excerpt(stored_name), cause));
  }
};

/// By their names less the model's prefix, as in tensors_of().
using NamedTensors = std::map<std::string, NamedTensor>;

}  // namespace serve::detail
