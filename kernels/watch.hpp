#pragma once
// How the host's attention kernels add to a Watch's sums.

#include <algorithm>
#include <atomic>
#include <cstdint>

#include <serve/core/batch.hpp>

namespace serve::detail {

/// A NaN counts as nothing; the logits will show it.
inline std::uint32_t whole_weight(float weight) {
  return static_cast<std::int32_t>(std::max(0.0F, weight * Watch::full_weight + 0.5F));
}

inline void add_weight(std::uint64_t& sum, std::uint64_t weight) {
  std::atomic_ref(sum).fetch_add(weight, std::memory_order_relaxed);
}

}  // namespace serve::detail
