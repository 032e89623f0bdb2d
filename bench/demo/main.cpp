// What `./dev demo` runs first: a long prompt stalls other requests' tokens under one scheduler, and not under another.
// The stall is as long as a step, and a step of 12 times the tokens is far longer on any processor.

#include <algorithm>

#include <fmt/format.h>

#include <serve/engine.hpp>
#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/scheduler/sarathi.hpp>
#include <serve/policies/scheduler/vllm_v0.hpp>
#include <serve/study/metrics.hpp>

namespace {

using namespace serve;

constexpr Tokens long_prompt = 384;
constexpr Tokens chunk = 32;

/// Two requests decode. A third, which ends early, only sets the step at which the long prompt comes.
Workload stalling_workload() {
  Workload workload;
  for (const Tokens output : {4, 24, 24}) {
    workload.add({.prompt = Prompt::made_up(workload.arrivals.size(), 4), .max_tokens = output, .ignore_eos = true});
  }
  workload.add({.prompt = Prompt::made_up(3, long_prompt), .max_tokens = 4, .ignore_eos = true});
  workload.arrivals.back().after = 0;
  return workload;
}

template <class S>
Metrics serve_under(const Model& model, const char* label, Tokens token_budget) {
  Engine<S, None, Int4> engine{
      model, {.max_num_seqs = 4, .max_num_batched_tokens = token_budget, .cache_memory = Bytes{1} << 30}};
  const Workload workload = stalling_workload();
  Tokens largest_step = 0;
  const Result result = engine.run(workload, [&](const StepReport& step) {
    largest_step = std::max(largest_step, step.load.prefill_tokens + step.load.decodes);
  });
  Metrics metrics = measure(result, workload);
  fmt::print("{:<28}{:>14}{:>17.2f} s{:>20.2f} s\n", label, largest_step, metrics.itl.max(), metrics.ttft.max());
  std::fflush(stdout);
  return metrics;
}

}  // namespace

int main() try {
  const Model model = open_model("qwen3.5-4b");
  fmt::print(
      "Two requests are decoding when a prompt of {} tokens arrives.\n"
      "This is Qwen3.5-4B's shape in int4, with synthetic weights, on this processor.\n\n{:<28}{:>14}{:>19}{:>22}\n",
      long_prompt, "Scheduler", "Largest step", "Longest stall", "The prompt's TTFT");
  std::fflush(stdout);
  const Metrics whole = serve_under<VllmV0>(model, "vllm-v0, whole prompts", 2 * long_prompt);
  const Metrics chunked = serve_under<Sarathi>(model, "sarathi, chunked prefill", chunk);
  const bool same_text = whole.output_digest == chunked.output_digest;
  fmt::print("\nChunked prefill makes the stall {:.1f} times shorter, and the generated tokens are {}.\n",
             whole.itl.max() / chunked.itl.max(), same_text ? "the same" : "NOT the same");
  return same_text ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "demo: {}\n", error.what());
  return 1;
}
