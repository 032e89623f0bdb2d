#include "src/loader/weight_cache.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/loader/checksum.hpp"
#include "src/loader/hub/hub.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;
constexpr std::string_view weights_ending = ".weights";
constexpr std::string_view unfinished_ending = ".part";

bool names_cached_weights(std::string_view name) {
  constexpr std::size_t key_digits = 64;
  if (name.find_first_not_of("0123456789abcdef") != key_digits) return false;
  name.remove_prefix(key_digits);
  return name == weights_ending || (name.starts_with(weights_ending) && name.ends_with(unfinished_ending));
}

void describe(WeightCache::Entry& entry) {
  const int file = open(entry.path.c_str(), O_RDONLY | O_CLOEXEC);
  if (entry.path.extension() == unfinished_ending) {
    // A writer locks its file before it gives it a size.
    entry.abandoned = entry.bytes > 0 && flock(file, LOCK_SH | LOCK_NB) == 0;
    entry.description = entry.abandoned ? "(abandoned)" : "(being written)";
  } else {
    std::string text(weight_header_bytes, '\0');
    text.resize(std::max<Bytes>(0, read(file, text.data(), text.size())));
    const std::optional<WeightFileHeader> header = WeightFileHeader::parse(text);
    entry.description = header ? header->description : "(unreadable, or of another version)";
  }
  if (file >= 0) close(file);
}

std::string first_header_line() { return fmt::format("servelab weights {}", weight_file_version); }

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, ' ');
  return text;
}

}  // namespace

std::string WeightFileHeader::text() const {
  const std::string brief = on_one_line(description.substr(0, weight_header_bytes / 2));
  std::string lines = fmt::format("{}\n{}\n{}\n{}\n", first_header_line(), key, checksum, brief);
  lines.resize(weight_header_bytes);
  return lines;
}

std::optional<WeightFileHeader> WeightFileHeader::parse(std::string_view text) {
  const std::vector<std::string> lines = split(text, '\n');
  if (lines.size() != 5 || lines[0] != first_header_line()) return std::nullopt;
  return WeightFileHeader{lines[1], lines[2], on_one_line(lines[3])};
}

WeightCache WeightCache::from_environment() {
  WeightCache cache{.folder = path_variable("SERVE_CACHE", user_cache_folder() / "servelab") / "weights"};
  const std::string size = variable("SERVE_WEIGHT_CACHE_SIZE");
  if (size.empty()) return cache;
  const std::optional<Bytes> limit = parse_truth(size) == false ? 0 : parse_size(size);
  if (!limit) throw InputError(fmt::format("SERVE_WEIGHT_CACHE_SIZE: '{}' is not a size such as 50GiB, or off", size));
  cache.limit = *limit;
  return cache;
}

fs::path WeightCache::file_of(const std::string& key) const { return folder / (key + std::string(weights_ending)); }

fs::path WeightCache::unfinished_file_of(const std::string& key) const {
  std::random_device random;
  return fmt::format("{}.{:08x}{:08x}{}", file_of(key).string(), random(), random(), unfinished_ending);
}

std::vector<WeightCache::Entry> WeightCache::entries() const {
  std::vector<Entry> found;
  std::error_code ended;
  for (fs::directory_iterator file(folder, ended); !ended && file != fs::directory_iterator(); file.increment(ended)) {
    if (!names_cached_weights(file->path().filename().string())) continue;
    std::error_code no_file;  // Another process may remove it at any moment.
    Entry entry{.path = file->path(), .bytes = static_cast<Bytes>(file->file_size(no_file))};
    if (!no_file) entry.last_used = file->last_write_time(no_file);
    if (no_file) continue;
    describe(entry);
    found.push_back(std::move(entry));
  }
  std::ranges::sort(found, std::greater{}, &Entry::last_used);
  return found;
}

void WeightCache::shrink_to(Bytes most) const {
  std::vector<Entry> all = entries();
  std::ranges::stable_partition(all, [](const Entry& entry) { return !entry.abandoned; });
  Bytes total = 0;
  for (const Entry& entry : all) {
    total += entry.bytes;
  }
  for (; !all.empty() && (all.back().abandoned || total > most || most == 0); all.pop_back()) {
    std::error_code kept;
    fs::remove(all.back().path, kept);
    if (!kept) total -= all.back().bytes;
  }
}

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
