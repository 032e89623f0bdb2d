#pragma once
#include <serve/policy/blocks/hicache.hpp>

namespace serve {

/// Tiers: copies whatever is computed to the host and the disk at once, so that evicting it costs nothing.
/// It is SGLang HiCache's `write_through`, and the default.
struct WriteThrough : CopyAfterHits<0> {};

}  // namespace serve
