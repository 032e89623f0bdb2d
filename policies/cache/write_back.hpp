#pragma once
#include <serve/policy/blocks/hicache.hpp>

namespace serve {

/// Tiers: copies a node one tier down when it is evicted, so that the tiers' sizes add up, but an eviction takes time.
/// It is SGLang HiCache's `write_back`.
struct WriteBack : HiCacheLoads {
  void offload(Offload& offload) const {
    if (offload.occasion() == Offload::Occasion::evicted) offload.copy_down();
  }
};

}  // namespace serve
