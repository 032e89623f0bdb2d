#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/loader/fields.hpp"
#include "src/loader/safetensors.hpp"

namespace serve::detail {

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
