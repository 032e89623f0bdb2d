// The shipped eviction orders and checkpoint placements, against libCacheSim and against cases worked out on paper.

#include <serve/memory/prefix_tree.hpp>
#include <serve/policy/blocks/shadow_cache.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "tests/engine/rig.hpp"

BOOST_AUTO_TEST_SUITE(caches)

using namespace serve;
using namespace serve::test;

/// Prompts of one page and the token that a hit has to leave, so a pool of n + 1 pages caches n of them.
std::vector<Submission> one_page_prompts(const std::vector<int>& objects) {
  std::vector<Submission> requests;
  for (const int object : objects) {
    requests.push_back(request(object, 17, 1));
  }
  return requests;
}

/// A 1 for each request that hit.
std::string hits_under(const std::string& cache, int size, const std::vector<Submission>& requests) {
  Rig rig = plain_on_paper();
  rig.policies.cache = cache;
  rig.size_pool(size + 1);
  std::string marks;
  for (const Outcome& outcome : rig.run(in_turn(requests)).result.requests) {
    marks += outcome.prefix_hit_tokens > 0 ? '1' : '0';
  }
  return marks;
}

std::vector<Tokens> hit_tokens(const Rig& rig, const std::vector<Submission>& requests) {
  std::vector<Tokens> hits;
  for (const Outcome& outcome : rig.run(in_turn(requests)).result.requests) {
    hits.push_back(outcome.prefix_hit_tokens);
  }
  return hits;
}

BOOST_AUTO_TEST_CASE(the_classic_orders_hit_the_requests_that_libcachesim_hits) {
  const auto expected =
      detail::Json::parse(detail::read_text(source_path("tests/data/expected/libcachesim.json"), 1 << 20));
  const std::vector<Submission> requests = one_page_prompts(expected.at("objects").get<std::vector<int>>());
  BOOST_TEST(expected.at("cases").size() == 12U);
  for (const auto& each : expected.at("cases")) {
    const std::string hits = hits_under(each.at("cache"), each.at("size"), requests);
    const std::string theirs = each.at("hits");
    BOOST_TEST((hits == theirs), each.at("cache") << " of " << each.at("size") << " parts from it at request "
                                                  << std::ranges::mismatch(hits, theirs).in1 - hits.begin());
  }
}

BOOST_AUTO_TEST_CASE(slru_protects_from_the_second_hit_on) {
  BOOST_TEST(hits_under("slru", 2, one_page_prompts({1, 1, 2, 3, 1})) == "01000");
  BOOST_TEST(hits_under("slru", 2, one_page_prompts({1, 1, 1, 2, 3, 4, 1})) == "0110001");
}

BOOST_AUTO_TEST_CASE(workload_aware_keeps_the_kind_that_comes_back) {
  // Each chat comes back after four requests that never do, so LRU in three pages loses it every time.
  std::vector<Submission> requests;
  for (int round = 0; round < 20; ++round) {
    const int first = 10 * round;
    for (Submission& each : one_page_prompts({first, first + 1, first + 2, first + 3, first + 4, first})) {
      each.labels.attributes.set("type", requests.size() % 6 % 5 == 0 ? "chat" : "batch");
      requests.push_back(each);
    }
  }
  BOOST_TEST(std::ranges::count(hits_under("lru", 3, requests), '1') == 0);
  BOOST_TEST(hits_under("workload-aware", 3, requests).ends_with("000001000001000001"));
}

BOOST_AUTO_TEST_CASE(belady_drops_only_the_end_of_a_leaf_whose_start_is_needed_soon) {
  Submission forked = request(0, 0, 1);
  forked.prompt = Prompt::made_up(1, 32).append_made_up(9, 1);
  Rig rig = plain_on_paper();
  rig.policies.cache = "belady-oracle";
  rig.size_pool(8);
  // The third has to free three pages: the first's last two, which nobody wants, and one of the second's.
  const std::vector<Submission> requests{request(1, 65, 1), request(2, 33, 1), request(3, 65, 1), forked,
                                         request(2, 33, 1)};
  BOOST_TEST(hit_tokens(rig, requests) == (std::vector<Tokens>{0, 0, 0, 32, 16}), boost::test_tools::per_element());
  BOOST_TEST(rig.make()->info().oracle);
}

/// A long prompt that comes back, with more short ones between its visits than the pool has states for.
std::vector<Submission> long_among_short(int rounds) {
  std::vector<Submission> requests;
  for (int i = 0; i < 9 * rounds; ++i) {
    requests.push_back(i % 9 == 0 ? request(0, 1601, 1) : request(i, 17, 1));
  }
  return requests;
}

BOOST_AUTO_TEST_CASE(marconi_learns_to_keep_the_state_that_saves_most) {
  Rig rig = hybrid_on_paper();
  rig.size_pool(200, 6);
  const auto last_visit = [&](const std::string& cache, const std::map<std::string, std::string>& settings) {
    rig.policies.cache = cache;
    rig.options.settings = {settings.begin(), settings.end()};
    return hit_tokens(rig, long_among_short(10)).at(81);
  };
  BOOST_TEST(last_visit("lru", {}) == 0);
  BOOST_TEST(last_visit("marconi", {{"bootstrap", "0"}}) == 0);
  BOOST_TEST(last_visit("marconi", {{"bootstrap", "0"}, {"alpha", "2"}}) == 1600);
  BOOST_TEST(last_visit("marconi", {}) == 1600);
}

BOOST_AUTO_TEST_CASE(with_room_for_all_a_shadow_cache_reuses_what_the_engine_does) {
  for (Rig rig : {plain_on_paper(), hybrid_on_paper()}) {
    rig.policies.cache = "lru";
    rig.size_pool(4000, 200);
    std::vector<Submission> requests;
    for (const Arrival& arrival : overlapping_prompts(3, 60, 300).arrivals) {
      requests.push_back({.prompt = arrival.request.prompt, .max_tokens = 1, .cache_salt = arrival.request.cache_salt});
      // The engine would also cache a last whole page, which a PrefixSought leaves out.
      if (requests.back().prompt.size() % 16 == 0) requests.pop_back();
    }
    Setup setup;
    setup.block_size = 16;
    setup.slot = rig.model.shape.hybrid() ? 1 : 0;
    setup.capacity = 1;
    ShadowCache shadow(setup);  // Nothing else has a size, so nothing is evicted.
    std::vector<Tokens> reused;
    for (const Submission& each : requests) {
      const detail::Text text(each.prompt, rig.model.text_vocabulary);
      const auto keys = detail::page_keys(text, text.size(), each.cache_salt, 16);
      reused.push_back(shadow.serve(keys, {}, [](const auto& nodes) -> const Prefix& { return *nodes.at(0); }));
    }
    BOOST_TEST(std::ranges::max(reused) > 0);
    BOOST_TEST(reused == hit_tokens(rig, requests), boost::test_tools::per_element());
  }
}

BOOST_AUTO_TEST_CASE(chat_turn_saves_before_the_tokens_that_the_next_turn_drops) {
  // The page ends between <think> and </think>.
  std::vector<TokenId> history(30, 7);
  Submission first = request(0, 0, 1);
  Submission next = first;
  next.prompt = Prompt(history).append_made_up(1, 40);
  history.insert(history.end(), {248068, 271, 248069, 271});
  first.prompt = history;
  Rig rig = hybrid_on_paper();
  for (const auto& [cache, reused] : {std::pair{"lru+prompt-end", 0}, {"lru+chat-turn", 16}, {"lru+every-block", 16}}) {
    rig.policies.cache = cache;
    BOOST_TEST(hit_tokens(rig, {first, next}).at(1) == reused, cache);
  }
}

BOOST_AUTO_TEST_SUITE_END()
