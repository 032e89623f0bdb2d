#pragma once
// One file of the weight cache. It is written under another name and renamed when whole, is never changed after that,
// and is checked from end to end before any of it is used. Whatever goes wrong with it costs a warning and the time to
// encode the weights again.

#include <atomic>
#include <filesystem>
#include <string>

#include "src/loader/weight_cache.hpp"
#include "src/support/file_window.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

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
