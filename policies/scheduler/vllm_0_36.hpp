#pragma once
#include <serve/policy/blocks/vllm_rules.hpp>

namespace serve {

/// vLLM 0.36's scheduler: running requests first, then the queue in order, while whole prompts fit.
/// It differs from `vllm-v1` in that test, and in ending a hybrid's chunks where their states can be cached. `chunk` is
/// vLLM's `long_prefill_token_threshold`. The rest of 0.36 is not a scheduler's to choose: the runtime `vllm` brings
/// its pool and asynchronous scheduling, as do `--pool-layout vllm-0.36` and `--async-scheduling`.
struct Vllm036 : VllmRules<order::Fcfs, victim::Newest> {
  static constexpr const char* name = "vllm-0.36";
};

}  // namespace serve
