#pragma once
// The two kinds of memory that host back ends use: mapped regions, and scratch that only grows.

#include <cstddef>
#include <memory>

#include <serve/core/types.hpp>

#include "kernels/step_plan.hpp"

namespace serve::detail {

inline constexpr int cache_line = 64;

template <class Integer>
constexpr Integer round_up(Integer count, std::type_identity_t<Integer> size) {
  return ceil_div(count, size) * size;
}

/// Address space that occupies memory only where it has been written. It reads as zeros at first.
class Region {
 public:
  enum class Pages { small, huge };

  Region() = default;
  /// Throws Error if the address space is refused.
  Region(Bytes size, Pages pages);

  std::byte* data() const { return data_; }
  /// Hands back the memory of every system page that lies wholly within the range.
  void release(Bytes first, Bytes size) const;

 private:
  std::shared_ptr<void> mapping_;
  std::byte* data_ = nullptr;
};

struct FreeScratch {
  void operator()(void* data) const;
};

/// A large block asks for huge pages: a product goes down the columns of its output, and meets a small page in each
/// row.
std::unique_ptr<void, FreeScratch> allocate_scratch(Bytes size);

/// Scratch that starts on a cache line. It never shrinks, so steps soon stop allocating.
template <class T>
class Scratch {
 public:
  /// Room for `count` elements, whose values are unspecified. A later call for more may move it.
  T* take(std::ptrdiff_t count) {
    if (count > capacity_) {
      // A size that creeps up would otherwise allocate at every step; room that is never written costs nothing.
      const std::ptrdiff_t capacity = count + count / 2;
      data_ = allocate_scratch(capacity * sizeof(T));
      capacity_ = capacity;
    }
    return data();
  }

  T* data() const { return static_cast<T*>(data_.get()); }

 private:
  std::unique_ptr<void, FreeScratch> data_;
  std::ptrdiff_t capacity_ = 0;
};

/// Things of one size that a pool has placed one after another.
struct Shelf {
  std::byte* data = nullptr;
  Bytes stride = 0;

  std::byte* operator[](int id) const { return data + id * stride; }
  Shelf from(Bytes offset) const { return {data + offset, stride}; }
};

/// Scratch for activations.
class RowBuffer {
 public:
  /// Rows are an odd number of cache lines apart, so that a column does not crowd into one set of the cache.
  Rows rows(int count, int width) {
    constexpr int line = cache_line / sizeof(float);
    const std::ptrdiff_t stride = (ceil_div(width, line) | 1) * line;
    return {floats_.take(count * stride), count, width, stride};
  }

 private:
  Scratch<float> floats_;
};

}  // namespace serve::detail
