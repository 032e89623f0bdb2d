#include <iostream>

#include <serve/engine.hpp>
#include <serve/policies/cache/lru.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>
#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

int main() {
  using namespace serve;
  Engine<VllmV1, Lru, Int4> engine{open_model("qwen3.5-4b"), {.backend = "sim", .device = "h100"}};
  const Workload workload = make_workload({.num_prompts = 200, .request_rate = 4, .prefix_len = 500});
  const Result result = engine.run(workload);
  std::cout << results_table(result, measure(result, workload));
}
