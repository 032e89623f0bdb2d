#pragma once
// Cai et al., PyramidKV: Dynamic KV Cache Compression based on Pyramidal Information Funneling, 2024. Depth counts
// attention layers only. The budgets do not depend on the prompt's length, as they do in kvpress: a layer whose budget
// exceeds the prompt keeps all of it, and gives nothing to the others. `Pyramid` wraps any other scorer too.

#include <serve/policies/cache/snapkv.hpp>
#include <serve/policy/blocks/budgets.hpp>

namespace serve {

/// KV eviction: snapkv, with more of the budget in the early layers.
struct Pyramidkv : Pyramid<Snapkv> {};

}  // namespace serve
