#pragma once

#include <serve/core/types.hpp>

namespace serve {

/// How the pool's bytes are used. The rest is free.
struct PoolUse {
  Bytes pages = 0;   ///< Held by running requests or pinned; a shared page counts once. Signals are charged as pages.
  Bytes states = 0;  ///< Running requests' recurrent states, and saved ones that are pinned or in use.
  Bytes cached = 0;  ///< Pages and saved states that only the prefix cache keeps.

  Bytes held() const { return pages + states; }
};

/// The same of any tier.
struct TierUse {
  Bytes held = 0;  ///< In a lower tier: for swapped requests, and for copies that are under way.
  Bytes cached = 0;
};

}  // namespace serve
