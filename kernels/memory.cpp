#include "kernels/memory.hpp"

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string>
#include <system_error>

#include <sys/mman.h>
#include <unistd.h>

#include <serve/core/error.hpp>

namespace serve::detail {
namespace {

constexpr Bytes huge_page = Bytes{2} << 20;

/// Only advice: a system without huge pages declines it, and runs a little slower.
void advise([[maybe_unused]] void* data, [[maybe_unused]] Bytes size, [[maybe_unused]] Region::Pages pages) {
#ifdef MADV_HUGEPAGE
  madvise(data, size, pages == Region::Pages::huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

}  // namespace

Region::Region(Bytes size, Pages pages) {
  if (size == 0) return;
  const Bytes mapped = size + huge_page;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    const std::string cause = std::generic_category().message(errno);
    throw Error("cannot reserve " + std::to_string(size >> 20) + " MiB of address space: " + cause);
  }
  mapping_ = std::shared_ptr<void>(start, [mapped](void* address) { munmap(address, mapped); });
  data_ = static_cast<std::byte*>(start) + -reinterpret_cast<std::uintptr_t>(start) % huge_page;
  advise(data_, size, pages);
}

void Region::release(Bytes first, Bytes size) const {
  static const Bytes page = sysconf(_SC_PAGESIZE);
  const Bytes begin = round_up(first, page);
  const Bytes end = (first + size) / page * page;
  if (begin < end) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

void FreeScratch::operator()(void* data) const { std::free(data); }

std::unique_ptr<void, FreeScratch> allocate_scratch(Bytes size) {
  const Bytes alignment = size >= huge_page / 2 ? huge_page : cache_line;
  std::unique_ptr<void, FreeScratch> data(std::aligned_alloc(alignment, round_up(size, alignment)));
  if (!data) throw std::bad_alloc();
  if (alignment == huge_page) advise(data.get(), round_up(size, alignment), Region::Pages::huge);
  return data;
}

}  // namespace serve::detail
