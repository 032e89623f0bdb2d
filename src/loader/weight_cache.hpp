#pragma once
// The folder in which encoded weights are kept between runs: one file for each checkpoint, scheme and build.

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/types.hpp>

#include "src/support/files.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

/// A file starts with this many bytes of text, padded with zeros: the lines of a WeightFileHeader.
inline constexpr Bytes weight_header_bytes = 4096;

struct WeightFileHeader {
  std::string key;          ///< 64 hexadecimal digits, which are the file's name too.
  std::string checksum;     ///< Of what follows the header.
  std::string description;  ///< For people.

  std::string text() const;
  /// Empty if `text` is not a header of this version.
  static std::optional<WeightFileHeader> parse(std::string_view text);
};

struct WeightCache {
  struct Entry {
    std::filesystem::path path;
    Bytes bytes = 0;
    std::filesystem::file_time_type last_used;
    std::string description;
    bool abandoned = false;  ///< Unfinished, by a process that has ended.
  };

  std::filesystem::path folder;
  Bytes limit = Bytes{32} << 30;  ///< 0 turns the cache off.

  /// From SERVE_CACHE and SERVE_WEIGHT_CACHE_SIZE. Throws InputError if the second is not a size.
  static WeightCache from_environment();

  std::filesystem::path file_of(const std::string& key) const;
  /// A name that no other writer has, on any machine that shares the folder. Its writer holds a lock on it.
  std::filesystem::path unfinished_file_of(const std::string& key) const;

  /// The latest used first. Any other file in the folder is neither listed nor ever removed.
  std::vector<Entry> entries() const;
  /// Removes what is abandoned, and then the least recently used, until `most` bytes or fewer are left or nothing more
  /// can be removed. A process that is reading a file keeps it until it has finished.
  void shrink_to(Bytes most) const;
};

// One file of the weight cache. It is written under another name and renamed when whole, is never changed after that,
// and is checked from end to end before any of it is used. Whatever goes wrong with it costs a warning and the time to
// encode the weights again.

class CacheFile {
 public:
  /// Opens the `size` bytes that are kept under the header's key. If there are none, it gets ready to write them.
  CacheFile(WeightCache cache, WeightFileHeader header, Bytes size, ThreadPool& threads);
  /// Removes a file that has not been committed.
  ~CacheFile();
  CacheFile(const CacheFile&) = delete;
  CacheFile& operator=(const CacheFile&) = delete;

  bool found() const { return found_; }
  /// Needs found().
  FileWindow read(Bytes offset, Bytes size) const;

  // These do nothing if the file was found, or cannot be written.
  /// Safe on several threads at once.
  void write(Bytes offset, const void* bytes, Bytes size);
  /// To be called once every byte has been written.
  void commit();

 private:
  bool open_whole();
  void begin_writing();
  /// Empty if the file cannot be read.
  std::string checksum() const;
  void warn_not_kept(std::string_view cause) const;
  void close_file();

  WeightCache cache_;
  WeightFileHeader header_;
  Bytes size_;
  ThreadPool& threads_;
  int file_ = -1;
  bool found_ = false;
  std::filesystem::path unfinished_;  ///< Empty unless it is being written.
  std::atomic<int> write_error_ = 0;  ///< An errno.
};

}  // namespace serve::detail
