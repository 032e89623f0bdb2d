#include "src/loader/hub/download.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;

/// A file that is only added to, created with its folders if need be. Closing it gives up its lock.
class AppendedFile {
 public:
  explicit AppendedFile(fs::path path) : path_(std::move(path)) {
    std::error_code error;
    if (path_.has_parent_path()) fs::create_directories(path_.parent_path(), error);
    if (error) throw Error(fmt::format("{}: cannot write: {}", path_.parent_path().string(), error.message()));
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    check(descriptor_ >= 0);
  }
  ~AppendedFile() { close(descriptor_); }
  AppendedFile(const AppendedFile&) = delete;
  AppendedFile& operator=(const AppendedFile&) = delete;

  const fs::path& path() const { return path_; }
  Bytes size() const { return lseek(descriptor_, 0, SEEK_END); }
  void clear() { check(ftruncate(descriptor_, 0) == 0); }
  void flush() { check(fsync(descriptor_) == 0); }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      check(written >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  /// Waits for the lock that huggingface_hub also takes; the system releases it when its holder dies.
  /// Some cluster file systems have no locks, and there the checksum is the only guard.
  void lock() {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) throw Error(fmt::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
  }

  fs::path path_;
  int descriptor_ = -1;
};

bool is_there(const Download& file) {
  std::error_code missing;
  const auto size = fs::file_size(file.destination, missing);
  return !missing && (!file.size || std::cmp_equal(size, *file.size));
}

void require_space(const Download& file, const AppendedFile& partial) {
  std::error_code unknown;
  const fs::space_info disk = fs::space(partial.path(), unknown);
  const Bytes needed = file.size.value_or(0) - partial.size();
  if (unknown || disk.capacity == 0 || std::cmp_less_equal(needed, disk.available)) return;
  throw Error(fmt::format("{}: needs {} more, but {} has only {} free", file.name, format_size(needed),
                          partial.path().parent_path().string(), format_size(static_cast<Bytes>(disk.available))));
}

/// One request for what `partial` still lacks.
void fetch_rest(const Download& file, AppendedFile& partial, const Progress& progress) {
  const Bytes offset = partial.size();
  if (file.size == offset) return;
  const std::string what = "downloading " + file.name;
  std::optional<Bytes> total;  // known from the first piece of the body on

  const HttpResponse response = http_get(file.request, offset, [&](const HttpResponse& answer, std::string_view bytes) {
    if (!total) {
      if (answer.status != 206) partial.clear();
      const double length = std::clamp(parse_number(answer.header("content-length")).value_or(0), 0.0, 0x1p60);
      total = file.size.value_or(partial.size() + static_cast<Bytes>(length));
    }
    const Bytes done = partial.size() + std::ssize(bytes);
    if (file.size && done > *file.size) {
      partial.clear();
      throw Error(fmt::format("{}: the server sent more than the expected {} bytes", file.name, *file.size));
    }
    partial.append(bytes);
    if (progress && done < *total) progress(what, done, *total);
  });

  if (response.status == 416 && offset > 0) return;  // nothing lies past the offset, so the checksum decides
  if (response.status / 100 != 2) {
    throw InputError(fmt::format("{}: the server refused it with HTTP status {}", file.name, response.status));
  }
  if (file.size && partial.size() < *file.size) throw NetworkError(file.name + ": the transfer ended early");
}

/// Whether the finished file has the right checksum.
bool complete(const Download& file, AppendedFile& partial, const Progress& progress) {
  // Only a new furthest point renews patience, so a server that starts again from 0 each time cannot hold us for ever.
  Bytes furthest = partial.size();
  const auto advanced = [&] {
    const Bytes before = std::exchange(furthest, std::max(furthest, partial.size()));
    return furthest > before;
  };
  retry(file.request.patience, progress, [&] { fetch_rest(file, partial, progress); }, advanced);
  return hash_file(partial.path(), file.hash_kind) == file.hash;
}

}  // namespace

void download(const Download& file, const Progress& progress) {
  if (is_there(file)) return;
  AppendedFile lock(file.lock.empty() ? fs::path(file.destination.string() + ".lock") : file.lock);
  lock.lock();
  if (is_there(file)) return;  // the process that we waited for has fetched it

  AppendedFile partial(file.destination.string() + ".incomplete");
  if (file.size && partial.size() > *file.size) partial.clear();
  require_space(file, partial);
  // The first failure may be the fault of what an earlier run left behind.
  if (!complete(file, partial, progress)) {
    partial.clear();
    if (!complete(file, partial, progress)) {
      fs::remove(partial.path());
      throw Error(fmt::format("{}: downloaded twice, and its checksum is not {}", file.name, file.hash));
    }
  }
  partial.flush();
  fs::rename(partial.path(), file.destination);
  if (progress) progress("downloading " + file.name, partial.size(), partial.size());
}

}  // namespace serve::detail
