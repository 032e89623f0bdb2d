#pragma once
// Reading users' text files, and writing files that are either whole or absent.

#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <serve/core/types.hpp>

namespace serve::detail {

using PieceReader = std::function<void(std::string_view)>;

/// A text file as UTF-8 with no byte-order mark; UTF-16, as Windows saves it, is converted. `-` is standard input.
/// Throws InputError if the file cannot be read or is larger than `limit`. `screen` may throw too: it sees all of a
/// file before any is kept, and a pipe as it comes.
std::string read_text(const std::filesystem::path& path, Bytes limit, const PieceReader& screen = {});

/// The descriptor with which the shell has given `path` to this process for writing, as in `/dev/stdout >> log`.
std::optional<int> inherited_output(const std::filesystem::path& path);

/// Gives a file the owner and the permissions of the one that it is to replace, if there is one.
void copy_access(const std::filesystem::path& from, const std::filesystem::path& to);

/// Written beside its destination and renamed by commit(), so a crash or a full disk never leaves half a file there.
/// Opening one before long work finds a bad path early. `-` is standard output; a pipe, a device or an inherited_output
/// is written in place.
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
