#pragma once
#include <serve/policy/blocks/hicache.hpp>

namespace serve {

/// Tiers: copies down only what has been reused, which spares the links and the tiers what is used just once.
/// It is SGLang HiCache's `write_through_selective`.
struct Selective : CopyAfterHits<1> {};

}  // namespace serve
