#pragma once
// Hides CUB's header. It promises no more than CUB does: only thread 0 has the result, and the storage is still in use
// on return.

#include "tests/cuda/emulation/guarded_memory.hpp"
#include "tests/cuda/emulation/prelude.hpp"

// NOLINTBEGIN(readability-identifier-naming): the names are CUB's.
namespace cub {

template <class T, int Threads>
class BlockReduce {
 public:
  struct TempStorage {
    T values[Threads];
  };

  explicit BlockReduce(TempStorage& storage) : values_(storage.values) {}

  template <class Operation>
  T Reduce(T value, Operation operation) {
    if (blockDim.x != Threads) serve::test::emulation::fault("a reduction is for another size of block");
    values_[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x != 0) serve::test::emulation::poison(&value, sizeof value);
    for (int i = 1; threadIdx.x == 0 && i < Threads; ++i) {
      value = operation(value, values_[i]);
    }
    return value;
  }

  T Sum(T value) { return Reduce(value, std::plus<T>()); }

 private:
  T* values_;
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
