// A finished turn's memory is held, released and swapped out, and the policy hears how each hold ends.

#include "tests/engine/rig.hpp"

BOOST_AUTO_TEST_SUITE(holds)

using namespace serve;
using namespace serve::test;

struct Heard {
  Hold hold;
  std::vector<HoldEnd> ends;
};

struct HoldsTheFirst {
  using Events = Listen<Finishing, HoldEnded>;
  Heard* heard;
  Duration duration;

  void offload(Offload& /*offload*/) const {}
  void on(const Finishing& event) const {
    if (number(event.request.id) == 0) heard->hold = event.hold(duration);
  }
  void on(const HoldEnded& event) const { heard->ends.push_back(event.why); }
};

/// The first request ends at second 1, and leaves 8 of the pool's 12 tokens held.
struct Held {
  explicit Held(Duration duration) {
    Rig rig = plain_on_paper();
    rig.policies.cache = "lru";
    rig.options.block_size = 1;
    rig.options.host_memory = Bytes{1} << 30;
    rig.size_pool(12);
    rig.add_to_cache = [&](AnyCache& cache) { cache.add(HoldsTheFirst{&heard, duration}); };
    engine = rig.make();
    serve(request(1, 8, 1));
  }

  Outcome serve(const Submission& submission) const {
    engine->submit(submission);
    return drain(*engine).at(0);
  }

  Heard heard;
  std::unique_ptr<AnyEngine> engine;
};

BOOST_AUTO_TEST_CASE(it_outlasts_newer_prefixes_and_ends_when_it_is_reused) {
  const Held held(forever);
  for (std::uint64_t seed = 2; seed < 6; ++seed) {
    held.serve(request(seed, 4, 1));
  }
  BOOST_TEST(held.heard.hold.tokens() == 8);
  BOOST_TEST(held.serve(request(1, 10, 1)).hit_tokens[Tier::device] == 8);
  BOOST_TEST((held.heard.ends == std::vector{HoldEnd::resumed} && !held.heard.hold));
}

BOOST_AUTO_TEST_CASE(it_expires_unless_it_is_extended) {
  for (const bool extends : {false, true}) {
    const Held held(Duration(2));
    if (extends) held.heard.hold.extend_to(never);
    held.serve(request(2, 1, 4));
    BOOST_TEST((held.heard.ends == (extends ? std::vector<HoldEnd>{} : std::vector{HoldEnd::expired})));
  }
}

BOOST_AUTO_TEST_CASE(it_gives_way_when_nothing_else_can_run) {
  const Held held(forever);
  BOOST_TEST(held.serve(request(2, 10, 1)).completed());
  BOOST_TEST((held.heard.ends == std::vector{HoldEnd::displaced}));
}

BOOST_AUTO_TEST_CASE(it_comes_back_from_the_host_only_if_it_was_swapped_out) {
  for (const bool swaps : {false, true}) {
    const Held held(forever);
    if (swaps) BOOST_TEST(held.heard.hold.swap_out());
    held.heard.hold.release();
    held.serve(request(2, 12, 1));
    BOOST_TEST((held.heard.ends == std::vector{HoldEnd::released}));
    BOOST_TEST(held.serve(request(1, 10, 1)).hit_tokens[Tier::host] == (swaps ? 8 : 0));
  }
}

BOOST_AUTO_TEST_SUITE_END()
