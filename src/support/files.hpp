#pragma once
// Reading users' text files, mapping large ones, and writing files that are either whole or absent.

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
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

/// Makes every line end in LF. CRLF becomes a space and LF, so that nothing moves.
void unify_line_ends(std::string& text);

/// From `offset` up to the next LF.
inline std::string_view line_at(std::string_view text, std::size_t offset) {
  return text.substr(offset, text.find('\n', offset) - offset);
}

/// Without the spaces at its ends, also those that cannot be seen and byte-order marks.
std::string_view strip(std::string_view text);

/// Whether a stripped line is a comment, or Markdown's fence.
bool is_remark(std::string_view line);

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

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// profiles/*.toml
std::span<const EmbeddedFile> shipped_profiles();

}  // namespace serve::detail
