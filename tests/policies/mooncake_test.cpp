// Checkpoint placement on the Mooncake conversation trace. The expected rates are counted from its hash ids alone, by
// tests/oracles/mooncake_hits.py.

#include <cmath>

#include <serve/study/catalogue.hpp>
#include <serve/study/workloads.hpp>

#include "tests/support/support.hpp"

BOOST_AUTO_TEST_SUITE(mooncake)

using namespace serve;

BOOST_AUTO_TEST_CASE(hit_rates_in_an_unbounded_cache_with_requests_in_turn) {
  const std::optional<std::filesystem::path> trace = test::external_data("traces/conversation_trace.jsonl");
  if (!trace) return test::skip("conversation_trace.jsonl is not in $SERVE_TEST_DATA/traces");
  Workload workload = make_workload({.trace = {.source = *trace}});
  workload.max_concurrency = 1;
  for (Arrival& arrival : workload.arrivals) {
    arrival.request.output_length = 1;
  }
  EngineOptions options{.backend = "sim", .device = "unit"};
  options.block_size = 512;
  options.cache_memory = Bytes{1} << 44;
  options.max_num_batched_tokens = 1 << 17;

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
