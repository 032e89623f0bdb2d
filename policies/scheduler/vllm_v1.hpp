#pragma once
#include <serve/policy/greedy.hpp>

namespace serve {

/// vLLM's V1 scheduler: running requests first, then the queue in order, all within one token budget.
/// Kwon et al., "Efficient Memory Management for Large Language Model Serving with PagedAttention", SOSP 2023, as
/// vLLM 0.18 has it. Decodes get no precedence over prefills, and the newest running request is preempted when memory
/// ends. It keeps vLLM's fault of admitting a request as soon as its first chunk fits, though the rest may not. Its
/// parameter `chunk` is vLLM's `long_prefill_token_threshold`.
struct VllmV1 : Greedy<order::Fcfs, admission::FirstChunk, chunking::ToBudget<First::neither>, victim::Newest> {};

}  // namespace serve
