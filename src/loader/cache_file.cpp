#include "src/loader/cache_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/loader/checksum.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

bool read_exactly(int file, Bytes offset, std::string& bytes) {
  return pread(file, bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

/// Why a file of this size should not be begun; empty if it may.
std::string lack_of_room(const WeightCache& cache, Bytes size) {
  if (size > cache.limit) return fmt::format("SERVE_WEIGHT_CACHE_SIZE allows {}", format_size(cache.limit));
  // Writing beyond this limit would end the process.
  rlimit largest{};
  if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && std::cmp_greater(size, largest.rlim_cur)) return "`ulimit -f` is lower";
  std::error_code error;
  std::filesystem::create_directories(cache.folder, error);
  if (error) return error.message();
  cache.shrink_to(cache.limit - size);
  // The run's own results may need the same disk.
  const std::uintmax_t free = std::filesystem::space(cache.folder, error).available;
  return !error && std::cmp_less(free / 2, size) ? "they would take more than half of the disk's free space" : "";
}

}  // namespace

CacheFile::CacheFile(WeightCache cache, WeightFileHeader header, Bytes size, ThreadPool& threads)
    : cache_(std::move(cache)), header_(std::move(header)), size_(size), threads_(threads) {
  found_ = open_whole();
  if (!found_) begin_writing();
}

CacheFile::~CacheFile() { close_file(); }

bool CacheFile::open_whole() {
  const std::filesystem::path path = cache_.file_of(header_.key);
  file_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file_ < 0) return false;
  std::string text(weight_header_bytes, '\0');
  const bool has_its_size = lseek(file_, 0, SEEK_END) == weight_header_bytes + size_ && read_exactly(file_, 0, text);
  const std::optional<WeightFileHeader> stored = has_its_size ? WeightFileHeader::parse(text) : std::nullopt;
  if (stored && stored->key == header_.key && !stored->checksum.empty() && stored->checksum == checksum()) {
    futimens(file_, nullptr);  // The folder is trimmed by these times.
    return true;
  }
  fmt::print(stderr, "warning: {} is damaged, so the weights are encoded again\n", path.string());
  close_file();
  unlink(path.c_str());
  return false;
}

void CacheFile::begin_writing() {
  const std::string lack = lack_of_room(cache_, weight_header_bytes + size_);
  if (!lack.empty()) return warn_not_kept(lack);
  const std::filesystem::path path = cache_.unfinished_file_of(header_.key);
  file_ = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file_ < 0) return warn_not_kept(std::strerror(errno));
  unfinished_ = path;
  flock(file_, LOCK_EX);
  if (ftruncate(file_, weight_header_bytes + size_) != 0) write_error_ = errno;
}

FileWindow CacheFile::read(Bytes offset, Bytes size) const {
  return {file_, weight_header_bytes + offset, size, cache_.file_of(header_.key), FileWindow::Paging::at_once};
}

void CacheFile::write(Bytes offset, const void* bytes, Bytes size) {
  for (Bytes done = 0; !unfinished_.empty() && write_error_ == 0 && done < size;) {
    const Bytes written =
        pwrite(file_, static_cast<const char*>(bytes) + done, size - done, weight_header_bytes + offset + done);
    if (written > 0) {
      done += written;
    } else if (written == 0 || errno != EINTR) {
      write_error_ = written == 0 ? ENOSPC : errno;
    }
  }
}

void CacheFile::commit() {
  if (unfinished_.empty()) return;
  if (write_error_ == 0) header_.checksum = checksum();
  write(-weight_header_bytes, header_.text().data(), weight_header_bytes);
  // Left to itself, the system would write the file out while the run is being timed.
  if (write_error_ == 0 && (header_.checksum.empty() || fdatasync(file_) != 0)) write_error_ = EIO;
  if (write_error_ == 0 && rename(unfinished_.c_str(), cache_.file_of(header_.key).c_str()) != 0) write_error_ = errno;
  if (write_error_ != 0) warn_not_kept(std::strerror(write_error_));
  close_file();
  cache_.shrink_to(cache_.limit);  // Others may have written meanwhile.
}

/// The hash of the hashes of its pieces, so that every thread can take part. It reads and does not map, since a disk's
/// error would end a process that meets it in a mapping.
std::string CacheFile::checksum() const {
  constexpr Bytes piece = Bytes{1} << 18;
  std::vector<std::string> hashes(ceil_div(size_, piece));
  std::vector<std::string> buffers(threads_.size());
  threads_.for_each(static_cast<int>(hashes.size()), [&](int index, int thread) {
    std::string& bytes = buffers[thread];
    bytes.resize(std::min(piece, size_ - index * piece));
    if (read_exactly(file_, weight_header_bytes + index * piece, bytes)) hashes[index] = sha256(bytes);
  });
  return std::ranges::count(hashes, "") > 0 ? "" : sha256(fmt::format("{}", fmt::join(hashes, "")));
}

void CacheFile::warn_not_kept(std::string_view cause) const {
  fmt::print(stderr, "warning: {} of encoded weights are not kept in {}: {}\n",
             format_size(weight_header_bytes + size_), cache_.folder.string(), cause);
}

void CacheFile::close_file() {
  if (!unfinished_.empty()) unlink(unfinished_.c_str());
  if (file_ >= 0) close(file_);
  unfinished_.clear();
  file_ = -1;
}

}  // namespace serve::detail
