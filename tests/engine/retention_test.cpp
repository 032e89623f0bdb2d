// What token retention does to the pool and the schedule.

#include <set>
#include <thread>

#include <serve/policies/cache/adakv.hpp>
#include <serve/policies/cache/knorm.hpp>
#include <serve/policies/cache/pyramidkv.hpp>
#include <serve/policy/blocks/budgets.hpp>

#include "tests/engine/retention_rig.hpp"

BOOST_AUTO_TEST_SUITE(retention)

using namespace serve;
using namespace serve::test;

std::vector<std::int64_t> pages_after_each_step(const Run& run) {
  std::vector<std::int64_t> pages;
  for (const StepReport& step : run.steps) {
    pages.push_back(step.pool_after.pages / run.result.engine.footprint.page);
  }
  return pages;
}

BOOST_AUTO_TEST_CASE(pages_go_back_after_the_prompt_and_at_every_interval) {
  Rig rig = retaining(plain_on_paper(), "streaming-llm", 8, 5);
  rig.options.block_size = 4;
  const Run run = rig.run(together({request(1, 30, 9)}));
  BOOST_TEST(pages_after_each_step(run) == std::vector<std::int64_t>({2, 3, 3, 3, 3, 2, 3, 3, 0}));
  BOOST_TEST(run.result.totals.freed_by_thinning == (6 + 2) * run.result.engine.footprint.page);
  BOOST_TEST((run.steps[1].load.decode_context == 9 && run.steps[1].batch[0].start == 30));
}

BOOST_AUTO_TEST_CASE(a_recompute_is_cut_where_the_thinnings_were) {
  Rig rig = retaining(plain_on_paper(), "knorm", 12, 4);
  rig.script = [](Step& step) {
    if (seconds(step.now()) == 13) step.preempt(step.resident().front());
    serve_in_order(step);
  };
  const std::vector<Tokens> grants = rig.run(together({request(1, 7, 14)})).grants(0);
  BOOST_TEST(std::vector(grants.begin() + 13, grants.end()) == std::vector<Tokens>({15, 4, 1}));
}

BOOST_AUTO_TEST_CASE(a_sequence_may_be_far_longer_than_the_pool) {
  Rig rig = retaining(hybrid_on_paper(), "streaming-llm", 32, 16);
  rig.size_pool(4, 1);
  const Run run = rig.run(together({request(1, 64, 900), request(2, 65, 2)}));
  BOOST_TEST((run[0].completed() && run[0].generated == 900 && run[0].preemptions == 0));
  BOOST_TEST(contains(run[1].reason, "it needs 80 tokens in memory, and the whole pool has room for 64"));
}

// The 4B has 8 attention layers with 16 query heads and 4 KV heads of 256, and a page takes 512 KiB.
BOOST_AUTO_TEST_CASE(signals_are_charged_to_the_pool) {
  const auto extra_pages = [](const std::string& policy, Tokens output) {
    Rig rig = hybrid_on_paper();
    rig.policies.cache = policy;
    rig.options.max_num_batched_tokens = 8192;
    const Run run = rig.run(together({request(1, 8192, output)}));
    return run.steps.front().pool.pages / (512 << 10) - 512;
  };
  BOOST_TEST(extra_pages("knorm", 2) == 0);
  BOOST_TEST(extra_pages("snapkv", 2) == 64 * 8 * 16 * 256 * 4 / (512 << 10));
  BOOST_TEST(extra_pages("h2o", 2) == 8192 * 8 * 4 * 8 / (512 << 10));
  BOOST_TEST(extra_pages("expected-attention", 2) == 8 * 16 * 256 * 256 * 4 / (512 << 10) + 1);
  BOOST_TEST(extra_pages("expected-attention", 1) == 0);  // It ends before it would be compacted.
}

BOOST_AUTO_TEST_CASE(a_pyramid_has_the_papers_ends_and_the_same_mean) {
  Pyramidkv pyramid;
  pyramid.limit.tokens = 64 + 1400;
  BOOST_TEST(pyramid.budget(8).by_layer == std::vector<Tokens>({2794, 2414, 2034, 1654, 1274, 894, 514, 134}));
  BOOST_TEST(pyramid.budget(1).by_layer == std::vector<Tokens>({1464}));
}

BOOST_AUTO_TEST_CASE(adakv_frees_real_pages_and_seats_more_requests) {
  Rig rig = real("qwen3");
  rig.size_pool(32);
  rig.options.max_num_batched_tokens = 200;
  rig.policies.scheduler = "sarathi";
  std::vector<Submission> requests;
  for (int i = 0; i < 6; ++i) {
    requests.push_back(request(i, 200, 20));
  }
  BOOST_TEST(rig.run(together(requests)).result.totals.peak_running == 2);

  const auto witness = std::make_shared<CompactionWitness>(rig);
  rig = retaining(rig, "adakv", 24);
  rig.options.loaded_backend = witness;
  const Run run = rig.run(together(requests));
  BOOST_TEST((run.completed() == 6 && run.result.totals.peak_running >= 4));
  for (const auto& [kept, pages] : witness->thinnings) {
    BOOST_TEST((kept[0].size() + kept[1].size() == 48 && pages <= 3));
  }
  const auto uneven = [](const CompactionWitness::Compaction& one) { return one.kept[0].size() != one.kept[1].size(); };
  BOOST_TEST(std::ranges::any_of(witness->thinnings, uneven));

  rig.options.loaded_backend.reset();
  rig.options.backend = "sim";
  rig.options.pool_layout = PoolLayout::native;
  BOOST_TEST(pages_after_each_step(rig.run(together(requests))) == pages_after_each_step(run));
}

// The first request's 4 pages are shared by the second, which goes on holding them, and the pool has 1 more.
BOOST_AUTO_TEST_CASE(a_thinning_that_has_to_copy_waits_for_room) {
  Rig rig = retaining(plain_on_paper(), "lru+streaming-llm", 64, 8);
  rig.size_pool(7);
  Workload workload = together({request(1, 64, 9)});
  workload.add(request(1, 65, 3), Duration{1});
  const Run run = rig.run(workload);
  BOOST_TEST(run.schedule().starts_with("0:64 | 0:1 1:1 | 0:1 !1 |"), run.schedule());
  BOOST_TEST((run.completed() == 2 && run.pool_after.held() == 0));
}

BOOST_AUTO_TEST_CASE(those_who_reserve_are_never_preempted) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    const std::string& policy = shipped_retentions[seed % shipped_retentions.size()];
    Rig rig = retaining(real("qwen3", "sim"), seed % 3 == 0 ? policy : "lru+" + policy, 4 + random_below(seed, 0, 40),
                        1 + random_below(seed, 1, 9));
    rig.policies.scheduler = seed % 4 == 0 ? "static-batch" : "trtllm-no-evict";
    rig.options.block_size = 4;
    rig.size_pool(policy == "expected-attention" ? 200 : 44);
    const Run run = rig.run(overlapping_prompts(seed, 40, 60));
    BOOST_TEST((run.completed() == 40 && run.result.totals.preemptions == 0), policy << ", seed " << seed);
  }
}

BOOST_AUTO_TEST_CASE(what_cannot_work_is_refused_by_name) {
  const auto refused = [](const Rig& rig, std::string_view cause) { return refuses([&] { rig.make(); }, cause); };
  Rig rig = plain_on_paper();
  rig.policies.cache = "adakv+knorm";
  BOOST_TEST(refused(rig, "two KV eviction policies, adakv and knorm"));
  rig.policies = {.cache = "tova", .quant = "kivi"};
  BOOST_TEST(refused(rig, "tova cannot drop tokens under kivi"));
  BOOST_TEST(refused(retaining(plain_on_paper(), "h2o", 0), "h2o.budget"));

  struct Uneditable final : Backend {
    const BackendInfo& info() const override { return about; }
    void reserve(const PoolExtent& /*extent*/) override {}
    void execute(const Batch& /*batch*/, BatchOutput& /*output*/) override {}
    BackendInfo about{.name = "mine"};
  };
  rig = retaining(real("qwen3"), "knorm", 8);
  rig.options.loaded_backend = std::make_shared<Uneditable>();
  BOOST_TEST(refused(rig, "'mine' cannot drop tokens, as knorm needs"));
}

BOOST_AUTO_TEST_CASE(the_largest_budget_and_interval_overflow_nothing) {
  for (const char* policy : {"pyramidkv", "adakv"}) {
    for (const Tokens budget : {Tokens{8}, Tokens{1} << 49}) {
      const Run run = retaining(plain_on_paper(), policy, budget, Tokens{1} << 62).run(together({request(1, 40, 9)}));
      BOOST_TEST((run.completed() == 1 && run.result.totals.thinnings == (budget == 8 ? 1 : 0)));
    }
  }
}

/// It notes its threads with no lock, as any may that does not say that it is thread-safe.
struct OnOneThread {
  std::set<std::thread::id>* threads = nullptr;
  Scores score(const Head& head) const {
    threads->insert(std::this_thread::get_id());
    return Scores(head.size());
  }
};

static_assert(!detail::SelectsOnAnyThread<KeepBest<OnOneThread>> &&
              !detail::SelectsOnAnyThread<AcrossHeads<KeepBest<OnOneThread>>>);
static_assert(detail::SelectsOnAnyThread<Snapkv> && detail::SelectsOnAnyThread<Adakv> &&
              detail::SelectsOnAnyThread<Pyramid<Knorm>>);

BOOST_AUTO_TEST_CASE(only_a_thread_safe_policy_runs_on_several_threads_and_keeps_the_same_tokens) {
  Rig rig = real("llama");
  rig.options.settings = {{"budget", "12"}, {"interval", "4"}};
  Submission one = request(1, 60, 12);
  one.sampling.logprobs = 4;
  Rig shipped = rig;
  shipped.policies.cache = "h2o";
  const std::vector<Sample> expected = shipped.run(together({one}))[0].output;
  shipped.options.threads = rig.options.threads = 3;
  BOOST_TEST((shipped.run(together({one}))[0].output == expected));
  std::set<std::thread::id> threads;
  rig.add_to_cache = [&](AnyCache& cache) { cache.add(KeepBest<OnOneThread>{{&threads}}); };
  rig.run(together({one}));
  BOOST_TEST((threads == std::set{std::this_thread::get_id()}));
}

BOOST_AUTO_TEST_SUITE_END()
