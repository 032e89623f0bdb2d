#include "kernels/cpu/instruction_set.hpp"

#include <algorithm>
#include <iterator>
#include <string>

namespace serve::detail {
namespace {

std::vector<const InstructionSet*>& added_sets() {
  static std::vector<const InstructionSet*> sets;
  return sets;
}

}  // namespace

std::vector<const InstructionSet*> runnable_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#if defined(__x86_64__)
  // These also ask whether the system saves the wide registers. Every processor with AVX2 and FMA has F16C.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bf16");
  if (avx2 && avx512) sets.push_back(&avx512_instructions);
  if (avx2) sets.push_back(&avx2_instructions);
#endif
  sets.push_back(&portable_instructions);
  std::ranges::copy(added_sets(), std::back_inserter(sets));
  return sets;
}

void add_instruction_set(const InstructionSet& set) {
  if (std::ranges::find(added_sets(), &set) == added_sets().end()) added_sets().push_back(&set);
}

}  // namespace serve::detail
