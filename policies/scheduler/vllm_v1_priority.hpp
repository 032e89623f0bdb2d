#pragma once
#include <serve/policy/greedy.hpp>

namespace serve {

/// vLLM's V1 scheduler under `--scheduling-policy priority`: the most urgent waiting request is admitted first.
/// When memory ends, the least urgent running request is preempted, even if it has its grant already. As in vLLM 0.18,
/// running requests still run in order of admission, and a waiting request never preempts anybody, however urgent it
/// is.
struct VllmV1Priority
    : Greedy<order::Priority, admission::FirstChunk, chunking::ToBudget<First::neither>, victim::LeastUrgent> {};

}  // namespace serve
