#include "src/support/file_window.hpp"

#include <cerrno>
#include <cstring>

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <serve/core/error.hpp>

namespace serve::detail {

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
