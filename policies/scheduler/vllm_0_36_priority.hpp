#pragma once
#include <serve/policy/blocks/vllm_rules.hpp>

namespace serve {

/// vLLM 0.36's scheduler under `--scheduling-policy priority`: the most urgent waiting request is admitted first.
/// When memory ends the least urgent running request is preempted. If that is the one that asked, those behind it still
/// run, as they did not in 0.18.
struct Vllm036Priority : VllmRules<order::Priority, victim::LeastUrgent> {
  static constexpr const char* name = "vllm-0.36-priority";
};

}  // namespace serve
