#pragma once
// Reading users' text files, and writing files that are either whole or absent.

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include <serve/core/types.hpp>

namespace serve::detail {

/// A text file as UTF-8 with no byte-order mark; UTF-16, as Windows saves it, is converted. `-` is standard input.
/// Throws InputError if the file cannot be read or is larger than `limit`.
std::string read_text(const std::filesystem::path& path, Bytes limit);

/// Written beside its destination and renamed by commit(), so a crash or a full disk never leaves half a file there.
/// Opening one before long work finds a bad path early. `-` is standard output; a pipe or a device is written in place.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view text);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty when writing in place.
  bool nameless_ = false;  ///< It gets the temporary name only in commit(), so that a kill leaves nothing behind.
  std::FILE* stream_ = nullptr;
};

void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace serve::detail
