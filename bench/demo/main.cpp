// What `./dev demo` runs: one small workload on the full Qwen3.5-4B shape, under two schedulers, on this processor.

#include <fmt/format.h>

#include <serve/engine.hpp>
#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/scheduler/static_batch.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>
#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

namespace {

using namespace serve;

constexpr int seats = 4;

template <class S>
std::pair<std::string, Metrics> serve_under(const Model& model, const Workload& workload) {
  Engine<S, None, Int4> engine{model, {.max_num_seqs = seats, .cache_memory = Bytes{1} << 30}};
  const EngineInfo& info = engine.info();
  fmt::print(stderr, "Serving under {}, on {} threads with {} ", info.scheduler, info.backend.threads,
             info.backend.instruction_set);
  const auto dot_for_each_ending = [](const StepReport& report) {
    fmt::print(stderr, "{:.<{}}", "", report.ended.size());
  };
  const Result result = engine.run(workload, dot_for_each_ending);
  fmt::print(stderr, "\n");
  return {info.scheduler, measure(result, workload)};
}

}  // namespace

int main() try {
  const Model model = open_model("qwen3.5-4b");
  // Outputs of unequal lengths leave seats empty in a static batch, which continuous batching fills.
  const Workload workload = make_workload({.num_prompts = 12, .input_len = 32, .output_len = 32, .range_ratio = 0.9});
  const std::pair<std::string, Metrics> runs[] = {serve_under<StaticBatch>(model, workload),
                                                  serve_under<VllmV1>(model, workload)};
  fmt::print("\nQwen3.5-4B's shape in int4, with synthetic weights, on this processor: {} requests for {} seats\n\n{}",
             workload.arrivals.size(), seats, comparison_table(runs));
  const bool same_text = runs[0].second.output_digest == runs[1].second.output_digest;
  fmt::print("\nThe generated tokens are {} under both.\n", same_text ? "the same" : "NOT the same");
  return same_text ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "demo: {}\n", error.what());
  return 1;
}
