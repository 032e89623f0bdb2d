#include "src/support/files.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <random>
#include <utility>

#include <boost/locale/encoding_utf.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;

void close_unless_standard(std::FILE* stream) {
  if (stream != stdin && stream != stdout) std::fclose(stream);
}

void for_each_piece(const fs::path& path, Bytes limit, const PieceReader& take) {
  const std::unique_ptr<std::FILE, void (*)(std::FILE*)> stream(path == "-" ? stdin : std::fopen(path.c_str(), "rb"),
                                                                close_unless_standard);
  const auto refuse = [&](std::string_view cause) { return InputError(fmt::format("{}: {}", path.string(), cause)); };
  if (!stream) throw refuse(std::strerror(errno));

  const std::string too_large = fmt::format("larger than the limit of {}", format_size(limit));
  std::error_code no_size;
  if (std::cmp_greater(fs::file_size(path, no_size), limit) && !no_size) throw refuse(too_large);

  std::array<char, 1 << 16> buffer{};
  while (const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), stream.get())) {
    limit -= static_cast<Bytes>(count);
    if (limit < 0) throw refuse(too_large);
    take({buffer.data(), count});
  }
  if (std::ferror(stream.get()) != 0) throw refuse(std::strerror(errno));
}

/// `bytes` begins with the byte-order mark. Not by iconv, of which a conda environment has a rival header.
std::string from_utf16(const fs::path& path, std::string_view bytes) try {
  namespace conv = boost::locale::conv;
  if (bytes.size() % 2 != 0) throw conv::conversion_error();
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), bytes.size());
  if (units.front() != u'\ufeff') swab(bytes.data(), units.data(), std::ssize(bytes));
  return conv::utf_to_utf<char>(units.c_str() + 1, units.c_str() + units.size(), conv::stop);
} catch (const boost::locale::conv::conversion_error&) {
  throw InputError(path.string() + ": broken UTF-16");
}

std::string path_of_descriptor(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// A file that can be given `name` later, and that goes with its process until then, however that ends. -1 where the
/// file system has no such files, as on NFS, or if the name cannot be had.
int open_nameless(const fs::path& name) {
  if (access(name.c_str(), F_OK) == 0 || errno != ENOENT) return -1;
  const int descriptor = open(name.has_parent_path() ? name.parent_path().c_str() : ".", O_TMPFILE | O_WRONLY, 0666);
  if (descriptor < 0 || access(path_of_descriptor(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

/// Where a chain of links ends, even if nothing is there yet.
fs::path behind_links(fs::path path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int i = 0; i < most_links && fs::is_symlink(path, ignored); ++i) {
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

bool give_name(std::FILE* nameless, const fs::path& name) {
  return linkat(AT_FDCWD, path_of_descriptor(fileno(nameless)).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

std::string read_text(const fs::path& path, Bytes limit, const PieceReader& screen) {
  std::error_code is_stream;
  const std::uintmax_t size = fs::file_size(path == "-" ? "" : path, is_stream);
  if (screen && !is_stream) for_each_piece(path, limit, screen);
  std::string bytes;
  if (!is_stream && std::cmp_less_equal(size, limit)) bytes.reserve(size);
  for_each_piece(path, limit, [&](std::string_view piece) {
    if (screen && is_stream) screen(piece);
    bytes += piece;
  });
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return from_utf16(path, bytes);
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

std::optional<int> inherited_output(const fs::path& path) {
  if (path == "-") return STDOUT_FILENO;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    const bool writes = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY && fcntl(descriptor, F_GETFD) == 0;
    if (writes && fs::equivalent(path, entry.path(), ignored)) return descriptor;
  }
  return std::nullopt;
}

void copy_access(const fs::path& from, const fs::path& to) {
  struct stat old{};
  if (stat(from.c_str(), &old) != 0) return;
  const bool has_group = chown(to.c_str(), old.st_uid, old.st_gid) == 0 || chown(to.c_str(), -1, old.st_gid) == 0;
  chmod(to.c_str(), old.st_mode & (has_group ? 0777 : 0707));  // Another group must not get this one's rights.
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path_, ignored);
  if (const std::optional<int> descriptor = inherited_output(path_)) {
    stream_ = descriptor == STDOUT_FILENO ? stdout : fdopen(fcntl(*descriptor, F_DUPFD_CLOEXEC, 0), "wb");
  } else if (fs::exists(old) && !fs::is_regular_file(old)) {
    stream_ = std::fopen(path_.c_str(), "wb");
  } else if (fs::exists(old) && (old.permissions() & fs::perms{0222}) == fs::perms::none) {
    errno = EACCES;  // A rename would replace it all the same.
  } else {
    path_ = behind_links(path_);
    // Not by the process's id, which a writer on another machine that shares the folder may have too.
    temporary_ = fmt::format("{}.{:08x}.tmp", path_.string(), std::random_device{}());
    int file = open_nameless(temporary_);
    nameless_ = file >= 0;
    if (!nameless_) file = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL, fs::exists(old) ? 0600 : 0666);
    if (file >= 0) stream_ = fdopen(file, "wb");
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
  copy_access(path_, nameless_ ? fs::path(path_of_descriptor(fileno(stream_))) : temporary_);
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

void unify_line_ends(std::string& text) {
  for (std::size_t at = text.find('\r'); at != std::string::npos; at = text.find('\r', at + 1)) {
    text[at] = text[at + 1] == '\n' ? ' ' : '\n';
  }
}

std::string_view strip(std::string_view text) {
  constexpr std::array<std::string_view, 6> blanks{" ", "\t", "\n", "\u00a0", "\u200b", "\ufeff"};
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  while (!text.empty() && !(is_visible(text.front()) && is_visible(text.back()))) {
    const std::size_t before = text.size();
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
    if (text.size() == before) break;
  }
  return text;
}

bool is_remark(std::string_view line) {
  return line == "#" || line.starts_with("# ") || line.starts_with("//") || line.starts_with("```");
}

FileWindow::FileWindow(int descriptor, Bytes offset, Bytes length, const std::filesystem::path& path, Paging paging) {
  if (length == 0) return;
  const Bytes lead = offset % sysconf(_SC_PAGESIZE);
  const Bytes size = lead + length;
  const int flags = paging == Paging::at_once ? MAP_PRIVATE | MAP_POPULATE : MAP_PRIVATE;
  void* start = mmap(nullptr, size, PROT_READ, flags, descriptor, offset - lead);
  if (start == MAP_FAILED) throw Error(fmt::format("{}: cannot map: {}", path.string(), std::strerror(errno)));
  mapping_.reset(start, [size](void* mapped) { munmap(mapped, size); });
  data_ = static_cast<const std::byte*>(start) + lead;
}

}  // namespace serve::detail
