#pragma once
#include <serve/policy/by_key.hpp>

namespace serve {
namespace detail {

inline bool has_been_hit_twice(const Prefix& node) { return node.hits >= 2; }

}  // namespace detail

/// Prefix reuse by segmented LRU: what has had two hits goes only after everything else.
/// It is SGLang's `slru`, whose protected segment has no limit of size.
struct Slru : ByKey<detail::has_been_hit_twice> {};

}  // namespace serve
