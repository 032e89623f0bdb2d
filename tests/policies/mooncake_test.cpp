// Checkpoint placement and tiers on the Mooncake conversation trace. The expected hits are counted from its hash ids
// alone, by mooncake_hits.py and mooncake_tiers.py in tests/oracles.

#include <cmath>

#include <serve/sim/sim.hpp>
#include <serve/study/catalogue.hpp>
#include <serve/study/workloads.hpp>

#include "tests/support/support.hpp"

BOOST_AUTO_TEST_SUITE(mooncake)

using namespace serve;

struct InTurn {
  InTurn() {
    options.block_size = 512;
    options.max_num_batched_tokens = 1 << 17;
    const std::optional<std::filesystem::path> trace = test::external_data("traces/conversation_trace.jsonl");
    if (!trace) {
      test::skip("conversation_trace.jsonl is not in $SERVE_TEST_DATA/traces");
      return;
    }
    workload = make_workload({.trace = {.source = *trace}});
    workload.max_concurrency = 1;
    for (Arrival& arrival : workload.arrivals) {
      arrival.request.output_length = 1;
    }
  }

  Workload workload;
  EngineOptions options{.backend = "sim", .device = "unit"};
};

BOOST_FIXTURE_TEST_CASE(hits_by_tier, InTurn) {
  if (workload.arrivals.empty()) return;
  constexpr Bytes block = Bytes{512} * 32 * 2 * 8 * 128 * 2;  // Of Llama-3.1-8B.
  DeviceProfile instant = load_profile("unit");
  instant.links = {.host = 1e18, .disk_read = 1e18, .disk_write = 1e18, .host_latency = 0, .disk_latency = 0};
  options.profile = std::make_shared<const DeviceProfile>(instant);
  options.num_blocks = 1000;
  options.host_memory = 8000 * block;
  options.disk_memory = 50'000 * block;
  ByTier<Tokens> hits;
  const auto engine = shipped_policies().maker({.cache = "lru+write-through"})(open_model("llama-3.1-8b"), options);
  for (const Outcome& outcome : engine->run(workload, {}).requests) {
    hits += outcome.hit_tokens;
  }
  BOOST_TEST(hits[Tier::device] == 12'988 * 512);
  BOOST_TEST(hits[Tier::host] == 40'438 * 512);
  BOOST_TEST(hits[Tier::disk] == 49'298 * 512);
}

BOOST_FIXTURE_TEST_CASE(hit_rates_in_an_unbounded_cache, InTurn) {
  if (workload.arrivals.empty()) return;
  options.cache_memory = Bytes{1} << 44;
  const Catalogue catalogue = shipped_policies();
  const std::pair<const char*, long> basis_points[] = {{"lru+every-block", 3734},
                                                       {"lru+prompt-end", 3497},
                                                       {"lru+branch-point", 2158},
                                                       {"lru+prompt-end+branch-point", 3586},
                                                       {"lru", 3586}};
  for (const auto& [cache, expected] : basis_points) {
    double hits = 0;
    double tokens = 0;
    const auto engine = catalogue.maker({.cache = cache})(open_model("qwen3.5-4b"), options);
    for (const Outcome& outcome : engine->run(workload, {}).requests) {
      hits += outcome.prefix_hit_tokens;
      tokens += outcome.prompt_length;
    }
    BOOST_TEST(std::lround(1e4 * hits / tokens) == expected, cache << " hits " << hits / tokens);
  }
}

BOOST_AUTO_TEST_SUITE_END()
