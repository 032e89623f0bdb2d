// A sweep changes what it names, and nothing else.

#include <fmt/format.h>

#include <serve/sim/profile.hpp>

#include "tests/experiments/bench.hpp"

BOOST_AUTO_TEST_SUITE(sweeps)

using namespace serve;
using namespace serve::test;

/// The cache policies of one kind, as their wiring tells.
/// Without the tier policies, which need a tier.
std::vector<std::string> caches_that(auto detail::Wiring::* hooks) {
  std::vector<std::string> names;
  for (const auto& entry : catalogue().caches()) {
    AnyCache cache = entry.add_to({});
    detail::Wiring wiring;
    wire(cache, wiring);
    if (!(wiring.*hooks).empty() && wiring.offloadings.empty()) names.push_back(entry.name);
  }
  return names;
}

BOOST_AUTO_TEST_CASE(the_layout_goes_by_the_device_and_the_flags_alone) {
  const std::string load = "--input-len 600 --output-len 400 --num-prompts 200 ";
  // 585 blocks, of which a request takes 3 for its state and 2 for its tokens.
  for (const char* policy : {"", "--cache streaming-llm", "--cache snapkv", "--cache fifo"}) {
    BOOST_TEST(simulate(load + policy).result.totals.peak_running == 117, policy);
  }
  const auto layout = [](const std::string& flags) {
    return simulate("--num-prompts 2 " + flags).result.engine.pool_layout;
  };
  for (const auto& quant : catalogue().quants()) {
    BOOST_TEST((layout("--quant " + quant.name) == PoolLayout::vllm), quant.name);
    BOOST_TEST((layout("--pool-layout native --cache lru --quant " + quant.name) == PoolLayout::native), quant.name);
  }
}

BOOST_AUTO_TEST_CASE(a_state_takes_its_bytes_however_small_the_blocks) {
  const detail::BenchRun run =
      simulate("--num-prompts 300 --input-len 16 --output-len 16 --block-size 16 --max-num-batched-tokens 9000");
  const EngineInfo& engine = run.result.engine;
  BOOST_TEST(run.result.totals.peak_running * engine.footprint.slot <= engine.cache_memory);
  BOOST_TEST(run.result.totals.peak_running > 0.95 * engine.cache_memory / engine.footprint.slot - 5);
}

BOOST_AUTO_TEST_CASE(a_policy_that_never_fires_leaves_every_metric_as_it_was) {
  std::uint64_t seed = 0;
  for (const std::string& device : profile_names()) {
    for (const bool dense : {false, true}) {
      const auto& scheduler = catalogue().schedulers()[++seed % catalogue().schedulers().size()];
      const std::string load = fmt::format(
          "--device {} --model {} --seed {} --num-prompts 30 --request-rate 20 --input-len 500 "
          "--output-len 20 --range-ratio 0.5 --prefix-len 600 --prefix-groups 2 {}",
          device, dense ? "qwen2.5-7b" : "qwen3.5-4b", seed, scheduler_flags(scheduler.name));
      BOOST_TEST_INFO_SCOPE(load);
      // No sequence reaches the budget, in a pool that is far too small for all.
      const std::string tight = load + (dense ? "--cache-memory 300MiB " : "--cache-memory 700MiB ");
      const detail::Json plain = metrics_of(tight + "--cache none");
      const detail::Json reusing = metrics_of(tight + "--cache lru");
      const detail::Json usual = metrics_of(tight);
      BOOST_TEST(reusing.at("prefix_hit_tokens") > 0);
      for (const std::string& retention : caches_that(&detail::Wiring::retentions)) {
        BOOST_TEST(metrics_of(fmt::format("{}--cache {}", tight, retention)) == usual, retention);
        BOOST_TEST(metrics_of(fmt::format("{}--cache none+{}", tight, retention)) == plain, retention);
        BOOST_TEST(metrics_of(fmt::format("{}--cache lru+{}", tight, retention)) == reusing, retention);
      }
      // A plain-attention model has no state to place or to code.
      for (const std::string& placement :
           dense ? caches_that(&detail::Wiring::placements) : std::vector<std::string>{}) {
        BOOST_TEST(metrics_of(fmt::format("{}--cache lru+{}", tight, placement)) == reusing, placement);
      }
      if (dense) BOOST_TEST(metrics_of(tight + "--cache lru --quant state-int8") == reusing);
      // Nothing is evicted from an ample pool.
      const detail::Json ample = metrics_of(load + "--cache lru");
      for (const std::string& eviction : caches_that(&detail::Wiring::evictions)) {
        BOOST_TEST(metrics_of(fmt::format("{}--cache {}", load, eviction)) == ample, eviction);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(every_policy_and_codec_works_in_the_vllm_layout) {
  const std::vector<std::string> companions{"",
                                            "+snapkv --set budget=700 --set interval=16",
                                            "+every-block",
                                            " --quant kivi",
                                            " --quant state-int8 --set of=saved",
                                            " --drafter ngram --acceptance 0.7,0.5,0.3"};
  std::uint64_t seed = 0;
  for (const std::string& eviction : caches_that(&detail::Wiring::evictions)) {
    for (const std::string& companion : companions) {
      for (const char* model : {"qwen2.5-7b --cache-memory 400MiB", "qwen3.5-4b --cache-memory 1GiB"}) {
        const auto& scheduler = catalogue().schedulers()[++seed % catalogue().schedulers().size()];
        const std::string flags = fmt::format(
            "--model {} --cache {}{} --seed {} --num-prompts 30 --request-rate 3 --input-len 300 --output-len 30 "
            "--range-ratio 0.8 "
            "--prefix-len 2200 --prefix-groups 4 --turns 2 --turn-len 40 --tool-seconds 1 --priorities 3 {}",
            model, eviction, companion, seed, scheduler_flags(scheduler.name));
        BOOST_TEST_INFO_SCOPE(flags);
        const detail::BenchSettings settings = settings_from(flags);
        const auto engine =
            catalogue().maker(settings.engine.policies)(open_model(settings.engine.model), settings.engine.options);
        const Workload workload = bench_workload(settings);
        bool within_pool = true;
        const Result result = engine->run(workload, [&](const StepReport& report) {
          within_pool = within_pool && report.pool.held() + report.pool.cached < engine->info().cache_memory &&
                        report.pool.pages >= 0;
        });
        const Metrics metrics = measure(result, workload);
        BOOST_TEST((result.engine.pool_layout == PoolLayout::vllm && within_pool));
        BOOST_TEST(metrics.completed == 60);
        // A page of 2-bit keys and values that is as large as a state holds more tokens than these prompts have.
        BOOST_TEST((metrics.prefix_hit_tokens > 0 || result.engine.block_size > 2200));
        engine->advance_to(at_second(1e9));  // Pins end.
        BOOST_TEST(engine->step().pool_after.held() == 0);
      }
    }
  }
}

/// The first prompt has been hit twice, and the second was used last. The pool holds two, and a third has to go in.
BOOST_AUTO_TEST_CASE(the_policy_chooses_what_the_vllm_layout_evicts) {
  Workload workload;
  for (const int prompt : {1, 1, 1, 2, 3, 1}) {
    workload.add({.prompt = Prompt::made_up(prompt, 65), .max_tokens = 1}, Duration(10 * workload.arrivals.size()));
  }
  const auto last_hit = [&](const char* cache) {
    const EngineOptions options{.backend = "sim", .device = "unit", .num_blocks = 11, .pool_layout = PoolLayout::vllm};
    return catalogue()
        .maker({.cache = cache})(open_model("qwen2.5-7b"), options)
        ->run(workload, {})
        .requests.back()
        .prefix_hit_tokens;
  };
  BOOST_TEST(last_hit("lru") == 0);
  BOOST_TEST(last_hit("lfu") == 64);
}

BOOST_AUTO_TEST_CASE(time_scale_moves_arrivals_and_no_pause) {
  const ScratchFolder folder;
  const std::string trace = folder.write("t.jsonl", R"({"timestamp": 4000, "input_length": 9, "output_length": 2}
{"after": 0, "delay": 1500, "input_length": 9, "output_length": 2}
{"timestamp": 0, "input_length": 9, "output_length": 2})");
  const Workload faster = make_workload({.trace = {.source = trace, .time_scale = 0.25}});
  BOOST_TEST((faster.arrivals[0].at == Duration{1} && faster.arrivals[1].delay == Duration{1.5}));
  const Workload hastier = make_workload({.trace = {.source = trace, .delay_scale = 2}});
  BOOST_TEST((hastier.arrivals[0].at == Duration{4} && hastier.arrivals[1].delay == Duration{3}));
}

BOOST_AUTO_TEST_SUITE_END()
