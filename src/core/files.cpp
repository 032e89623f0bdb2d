#include "src/core/files.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <random>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <utf8proc.h>

#include <serve/core/error.hpp>

#include "src/core/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;

void close_unless_standard(std::FILE* stream) {
  if (stream != stdin && stream != stdout) std::fclose(stream);
}

std::string read_bytes(const fs::path& path, Bytes limit) {
  const std::unique_ptr<std::FILE, void (*)(std::FILE*)> stream(path == "-" ? stdin : std::fopen(path.c_str(), "rb"),
                                                                close_unless_standard);
  const auto refuse = [&](std::string_view cause) { return InputError(fmt::format("{}: {}", path.string(), cause)); };
  if (!stream) throw refuse(std::strerror(errno));

  const std::string too_large = fmt::format("larger than the limit of {}", format_size(limit));
  std::error_code no_size;
  if (std::cmp_greater(fs::file_size(path, no_size), limit) && !no_size) throw refuse(too_large);

  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), stream.get())) {
    bytes.append(buffer.data(), count);
    if (std::ssize(bytes) > limit) throw refuse(too_large);
  }
  if (std::ferror(stream.get()) != 0) throw refuse(std::strerror(errno));
  return bytes;
}

/// `bytes` begins with the byte-order mark. Not by iconv, of which a conda environment has a rival header.
std::string from_utf16(const fs::path& path, std::string_view bytes) {
  const std::size_t high = bytes.front() == '\xfe' ? 0 : 1;
  const auto unit_at = [&](std::size_t at) {
    return static_cast<unsigned char>(bytes[at + high]) << 8 | static_cast<unsigned char>(bytes[at + 1 - high]);
  };
  const auto broken = [&](std::size_t at) {
    return InputError(fmt::format("{}: broken UTF-16 at byte {}", path.string(), at));
  };
  if (bytes.size() % 2 != 0) throw broken(bytes.size() - 1);
  std::string text;
  for (std::size_t at = 2; at < bytes.size(); at += 2) {
    std::int32_t code_point = unit_at(at);
    if (code_point >> 10 == 0xd800 >> 10 && at + 2 < bytes.size() && unit_at(at + 2) >> 10 == 0xdc00 >> 10) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3ff) << 10 | (unit_at(at) & 0x3ff));
    }
    if (!utf8proc_codepoint_valid(code_point)) throw broken(at);  // Half of a pair.
    std::array<utf8proc_uint8_t, 4> utf8{};
    text.append(utf8.begin(), utf8.begin() + utf8proc_encode_char(code_point, utf8.data()));
  }
  return text;
}

std::string path_of_descriptor(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// A file that can be given `name` later, and that goes with its process until then, however that ends. Null where the
/// file system has no such files, as on NFS, or if the name cannot be had.
std::FILE* open_nameless(const fs::path& name) {
  if (access(name.c_str(), F_OK) == 0 || errno != ENOENT) return nullptr;
  const int descriptor = open(name.has_parent_path() ? name.parent_path().c_str() : ".", O_TMPFILE | O_WRONLY, 0666);
  if (descriptor < 0) return nullptr;
  std::FILE* stream = access(path_of_descriptor(descriptor).c_str(), F_OK) == 0 ? fdopen(descriptor, "wb") : nullptr;
  if (stream == nullptr) close(descriptor);
  return stream;
}

bool give_name(std::FILE* nameless, const fs::path& name) {
  return linkat(AT_FDCWD, path_of_descriptor(fileno(nameless)).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

std::string read_text(const fs::path& path, Bytes limit) {
  std::string bytes = read_bytes(path, limit);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return from_utf16(path, bytes);
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;
  if (path_ == "-") {
    stream_ = stdout;
  } else if (fs::exists(path_, ignored) && !fs::is_regular_file(path_, ignored)) {
    stream_ = std::fopen(path_.c_str(), "wb");
  } else {
    if (fs::is_symlink(path_, ignored) && fs::exists(path_, ignored)) path_ = fs::canonical(path_);
    // Not by the process's id, which a writer on another machine that shares the folder may have too.
    temporary_ = fmt::format("{}.{:08x}.tmp", path_.string(), std::random_device{}());
    stream_ = open_nameless(temporary_);
    nameless_ = stream_ != nullptr;
    if (!nameless_) stream_ = std::fopen(temporary_.c_str(), "wbx");
  }
  if (stream_ == nullptr) throw InputError(fmt::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
}

OutputFile::~OutputFile() {
  close_unless_standard(stream_);
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void OutputFile::write(std::string_view text) {
  if (!text.empty() && std::fwrite(text.data(), 1, text.size(), stream_) != text.size()) fail();
}

void OutputFile::commit() {
  if (std::fflush(stream_) != 0) fail();
  if (temporary_.empty()) return;
  if (fsync(fileno(stream_)) != 0) fail();
  if (nameless_ && !give_name(stream_, temporary_)) fail();  // A link cannot replace a file, as a rename does.
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void OutputFile::fail() const {
  throw Error(fmt::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
}

void write_file(const fs::path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace serve::detail
