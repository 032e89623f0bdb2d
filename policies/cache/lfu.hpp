#pragma once
#include <serve/policy/by_key.hpp>

namespace serve {

/// Prefix reuse, evicting what has had the fewest hits, and the least recently used among equals.
/// It is SGLang's `lfu`: a hit counts for every node on its path, and counts never fade.
struct Lfu : ByKey<&Prefix::hits> {};

}  // namespace serve
