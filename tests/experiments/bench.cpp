#include "tests/experiments/bench.hpp"

#include "examples/policies/scheduler/pin_tool_calls.hpp"
#include "examples/policies/scheduler/shortest_prompt.hpp"
#include "src/support/words.hpp"

namespace serve::test {
namespace {

std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words = detail::split(text, ' ');
  std::erase(words, "");
  return words;
}

}  // namespace

const Catalogue& catalogue() {
  static const Catalogue all = [] {
    Catalogue policies = shipped_policies();
    policies.add_scheduler<PinToolCalls>();
    policies.add_scheduler<ShortestPrompt>();
    return policies;
  }();
  return all;
}

detail::BenchSettings settings_from(const std::string& flags) {
  detail::BenchSettings settings;
  detail::Flags table;
  add_bench_flags(table, settings);
  const std::vector<std::string> words = words_of("--backend sim " + flags);
  for (std::size_t i = 0; i < words.size(); i += 2) {
    table.set(words[i].substr(2), words.at(i + 1));
  }
  return settings;
}

detail::BenchRun simulate(const std::string& flags, const Catalogue& policies) {
  const detail::BenchSettings settings = settings_from(flags);
  return run_bench(settings, bench_workload(settings), policies.maker(settings.engine.policies));
}

detail::Json metrics_of(const std::string& flags) {
  detail::Json result = result_json(settings_from(flags), simulate(flags));
  for (const char* key : {"date", "provenance", "policy_us_per_step", "counters"}) {
    result.erase(key);
  }
  return result;
}

ProgramRun bench(const std::string& flags) {
  return run_servelab(words_of("bench --backend sim --result-filename - " + flags));
}

detail::Json result_of(const std::string& flags) {
  const ProgramRun run = bench(flags);
  BOOST_TEST_REQUIRE(succeeded(run));
  return detail::Json::parse(run.output);
}

std::string scheduler_flags(const std::string& name) {
  return " --scheduler " + name + (name == "sjf" ? " --length-hints 0.5 " : " ");
}

Result run_under(AnyScheduler scheduler, const std::string& flags) {
  const detail::BenchSettings settings = settings_from(flags);
  const std::string& cache = settings.engine.policies.cache;
  Engine<AnyScheduler, AnyCache, AnyQuant> engine(open_model(settings.engine.model), settings.engine.options,
                                                  std::move(scheduler),
                                                  catalogue().cache(cache.empty() ? "lru" : cache));
  return engine.run(bench_workload(settings));
}

}  // namespace serve::test
