#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

#include <sys/mman.h>
#include <unistd.h>

namespace serve::test::emulation {

/// All ones are NaN in every floating-point format, and a bad index.
inline void poison(void* data, std::size_t size) { std::memset(data, 0xff, size); }

/// Memory that ends at a page which cannot be touched.
class GuardedMemory {
 public:
  explicit GuardedMemory(std::size_t size) {
    const auto page = static_cast<std::size_t>(getpagesize());
    const std::size_t usable = (size + page - 1) / page * page;
    void* mapped = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    mapping_.reset(mapped, [length = usable + page](void* start) { munmap(start, length); });
    end_ = static_cast<std::byte*>(mapped) + usable;
    mprotect(end_, page, PROT_NONE);
  }

  /// The last `size` bytes, or as many more as it takes to start on 16, poisoned.
  std::byte* fresh(std::size_t size) const {
    std::byte* start = end_ - (size + 15) / 16 * 16;
    poison(start, end_ - start);
    return start;
  }

 private:
  std::shared_ptr<void> mapping_;
  std::byte* end_;
};

}  // namespace serve::test::emulation
