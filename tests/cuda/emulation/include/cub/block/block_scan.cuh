#pragma once
// Hides CUB's header. As there, the storage is still in use on return.

#include "tests/cuda/emulation/prelude.hpp"

// NOLINTBEGIN(readability-identifier-naming): the names are CUB's.
namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };

template <class T, int Threads, BlockScanAlgorithm>
class BlockScan {
 public:
  struct TempStorage {
    T values[Threads];
  };

  explicit BlockScan(TempStorage& storage) : values_(storage.values) {}

  void ExclusiveSum(T value, T& before, T& total) {
    if (blockDim.x != Threads) serve::test::emulation::fault("a scan is for another size of block");
    values_[threadIdx.x] = value;
    __syncthreads();
    total = 0;
    for (unsigned i = 0; i < Threads; ++i) {
      if (i == threadIdx.x) before = total;
      total += values_[i];
    }
  }

 private:
  T* values_;
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
