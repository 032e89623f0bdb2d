#pragma once
#include <serve/policy/by_key.hpp>

namespace serve {

/// Prefix reuse, evicting what was cached first, however often it has been used since.
/// It is SGLang's `fifo`: a node keeps its age when it is split.
struct Fifo : ByKey<&Prefix::inserted> {};

}  // namespace serve
