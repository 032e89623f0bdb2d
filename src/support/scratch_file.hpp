#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include <serve/core/types.hpp>

namespace serve::detail {

/// A file that has no name, so that nobody else can open it and it is gone with this process, however that ends.
class ScratchFile {
 public:
  /// Throws InputError if none can be made in `folder`.
  explicit ScratchFile(const std::filesystem::path& folder);
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  // Both are false if the disk is full or fails.
  bool write(Bytes offset, std::span<const std::byte> bytes) const;
  bool read(Bytes offset, std::span<std::byte> bytes) const;
  /// Gives a part's room back to the file system.
  void release(Bytes offset, Bytes size) const;

 private:
  int descriptor_;
};

/// The most that a new file in `folder` could take. Throws InputError if there is no such folder.
Bytes room_for_a_file(const std::filesystem::path& folder);

}  // namespace serve::detail
