#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include <serve/core/types.hpp>

namespace serve::detail {

/// A part of a file, mapped for reading. It takes address space, and keeps pages resident, only while it lives.
class FileWindow {
 public:
  enum class Paging { at_once, on_demand };

  FileWindow() = default;
  /// The part must lie within the file: touching a mapping beyond its end kills the process. `path` is for messages.
  FileWindow(int descriptor, Bytes offset, Bytes length, const std::filesystem::path& path, Paging paging);

  const std::byte* data() const { return data_; }

 private:
  std::shared_ptr<void> mapping_;
  const std::byte* data_ = nullptr;
};

}  // namespace serve::detail
