#pragma once

#include <span>
#include <vector>

#include <serve/core/batch.hpp>

#include "kernels/cuda/runtime.hpp"

namespace serve::detail::gpu {

/// Copies between the device and ordinary memory, through pinned memory and on a stream of their own, so that they run
/// beside a step's kernels.
class Copier {
 public:
  /// Neither side may be touched before finish(). It waits for the earlier ones if the pinned memory is full.
  void start(Copy::Direction direction, std::byte* on_device, std::span<std::byte> outside);
  void finish();
  bool is_idle() const { return used_ == 0; }

 private:
  struct Arriving {
    const std::byte* staged;
    std::span<std::byte> outside;
  };

  Stream stream_;
  Memory staging_;
  Bytes used_ = 0;
  std::vector<Arriving> arriving_;
};

}  // namespace serve::detail::gpu
