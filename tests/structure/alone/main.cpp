// A simulation that links only serve::engine and serve::sim.

#include <serve/engine.hpp>
#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/scheduler/sarathi.hpp>
#include <serve/sim/sim.hpp>

int main() try {
  using namespace serve;
  const EngineOptions options{.device = "unit"};
  const std::optional<Model> model = built_in_model("qwen3.5-4b");
  if (!model) return 1;
  Engine<Sarathi, None, Bf16> engine(*sim_factory(options), *model, options);
  Workload workload;
  workload.add({.prompt = Prompt::made_up(1, 100), .max_tokens = 3, .ignore_eos = true});
  return engine.run(workload).requests.at(0).end == at_second(3) ? 0 : 1;
} catch (...) {
  return 2;
}
