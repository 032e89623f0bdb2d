#include "src/backend/cuda/copier.hpp"

#include <algorithm>

namespace serve::detail::gpu {

void Copier::start(Copy::Direction direction, std::byte* on_device, std::span<std::byte> outside) {
  constexpr Bytes most_staging = Bytes{512} << 20;  // What PCIe 5 moves in a decoding step of 10 ms.
  const Bytes size = std::ssize(outside);
  if (used_ + size > staging_.size()) {
    const Bytes wanted = std::max(size, std::min(2 * (used_ + size), most_staging));
    finish();
    if (wanted > staging_.size()) staging_ = Memory::pinned(wanted);
  }
  std::byte* staged = staging_.data() + used_;
  used_ += size;
  if (direction == Copy::Direction::out) {
    stream_.copy(staged, on_device, size);
    arriving_.push_back({staged, outside});
  } else {
    std::ranges::copy(outside, staged);
    stream_.copy(on_device, staged, size);
  }
}

void Copier::finish() {
  if (is_idle()) return;
  stream_.finish();
  for (const auto& [staged, outside] : arriving_) {
    std::copy_n(staged, outside.size(), outside.begin());
  }
  arriving_.clear();
  used_ = 0;
}

}  // namespace serve::detail::gpu
