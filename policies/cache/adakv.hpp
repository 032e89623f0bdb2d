#pragma once
// Feng et al., Ada-KV: Optimizing KV Cache Eviction by Adaptive Budget Allocation for Efficient LLM Inference, 2024,
// with kvpress's safeguard. Where kvpress masks keys, this frees their pages. `AcrossHeads` wraps any other scorer too.

#include <serve/policies/cache/snapkv.hpp>
#include <serve/policy/blocks/budgets.hpp>

namespace serve {

/// KV eviction: snapkv, with one budget for all the heads of a layer.
struct Adakv : AcrossHeads<Snapkv> {};

}  // namespace serve
