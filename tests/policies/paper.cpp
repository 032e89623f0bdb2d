#include "tests/policies/paper.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "examples/policies/scheduler/cheapest_victim.hpp"
#include "examples/policies/scheduler/pin_tool_calls.hpp"
#include "examples/policies/scheduler/shortest_prompt.hpp"

namespace serve::test {

const Catalogue& all_policies() {
  static const Catalogue catalogue = [] {
    Catalogue policies = shipped_policies();
    policies.add_scheduler<CheapestVictim>();
    policies.add_scheduler<PinToolCalls>();
    policies.add_scheduler<ShortestPrompt>();
    return policies;
  }();
  return catalogue;
}

Result Desk::run(const std::vector<Job>& jobs, const StepObserver& observer) const {
  Workload workload;
  for (const Job& job : jobs) {
    const std::uint64_t own_seed = 1000 + workload.arrivals.size();
    workload.add({.prompt = Prompt::made_up(job.family, job.shared).append_made_up(own_seed, job.prompt - job.shared),
                  .max_tokens = job.output,
                  .ignore_eos = true,
                  .labels = job.labels,
                  .tool = job.tool},
                 Duration{job.at});
  }
  const EngineOptions options{.backend = "sim",
                              .device = "unit",
                              .max_num_seqs = seats,
                              .max_num_batched_tokens = budget,
                              .num_blocks = pages,
                              .block_size = block_size,
                              .settings = settings,
                              .host_memory = host_memory};
  return all_policies().maker({scheduler, cache})(open_model("qwen2.5-7b"), options)->run(workload, observer);
}

std::string Desk::schedule(const std::vector<Job>& jobs) const {
  const auto letter = [](RequestId id) { return static_cast<char>('a' + number(id)); };
  std::vector<std::string> steps;
  run(jobs, [&](const StepReport& report) {
    if (!report.ran) return;
    std::vector<std::string> words;
    for (const Work& work : report.batch) {
      words.push_back(fmt::format("{}{}", letter(work.request), work.count));
    }
    std::ranges::sort(words);
    for (const RequestId id : report.preempted) {
      words.push_back(fmt::format("-{}", letter(id)));
    }
    steps.push_back(fmt::format("{}", fmt::join(words, " ")));
  });
  return fmt::format("{}", fmt::join(steps, "|"));
}

}  // namespace serve::test
