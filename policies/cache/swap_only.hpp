#pragma once
#include <serve/policy/cache.hpp>

namespace serve {

/// Tiers: copies nothing down, so the host holds only what a scheduler swaps out.
struct SwapOnly {
  void offload(Offload& /*offload*/) const {}
};

}  // namespace serve
