#pragma once
#include <serve/policy/greedy.hpp>

namespace serve {

/// vLLM's first scheduler: whole prompts in steps of their own, and decodes only when no prompt can be admitted.
/// Kwon et al., "Efficient Memory Management for Large Language Model Serving with PagedAttention", SOSP 2023.
/// A prompt is admitted if it leaves 1% of the pool free, and the newest running request is preempted when memory ends.
/// It always recomputes and never swaps. A prompt beyond the token budget is cut, where vLLM would refuse it.
struct VllmV0
    : Greedy<order::Fcfs, admission::LeavingOnePercent, chunking::WholePrompts<First::prefills>, victim::Newest> {};

}  // namespace serve
