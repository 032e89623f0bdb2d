// Token retention changes the text by its budget alone: never by the schedule, and not at all if everything fits.

#include <serve/policies/quant/kv_int4.hpp>

#include "tests/engine/retention_rig.hpp"
#include "tests/support/instruction_sets.hpp"

BOOST_AUTO_TEST_SUITE(compaction)

using namespace serve;
using namespace serve::test;

Workload sampled_prompts(const Model& model, std::uint64_t seed, int count) {
  Workload workload = overlapping_prompts(seed, count, 60);
  for (Arrival& arrival : workload.arrivals) {
    arrival.request.sampling = {.temperature = 0.9F, .seed = ++seed, .logprobs = model.shape.vocabulary};
  }
  workload.max_concurrency = 1;
  return workload;
}

bool same_text(const Run& one, const Run& other) {
  return std::ranges::equal(one.result.requests, other.result.requests, {}, &RequestRecord::output,
                            &RequestRecord::output);
}

Rig loaded(const std::string& model, const std::string& backend = "cpu") {
  Rig rig = real(model, backend);
  rig.options.loaded_backend = make_backend(rig.model, rig.codecs(), {backend, 2});
  return rig;
}

BOOST_AUTO_TEST_CASE(a_budget_as_long_as_the_sequence_changes_no_bit) {
  for (std::uint64_t seed = 0; const char* model : {"qwen3.5-untied", "qwen3"}) {
    const Rig rig = loaded(model);
    for (const std::string& policy : shipped_retentions) {
      Workload workload = sampled_prompts(rig.model, ++seed, 1);
      Submission& only = workload.arrivals[0].request;
      only.prompt.append_made_up(seed, 20);
      only.max_tokens = 9;
      // All that the last token attends to, but for itself.
      const Tokens length = only.prompt.size() + only.max_tokens - 2;
      const Run whole = rig.run(workload);
      BOOST_TEST(same_text(retaining(rig, policy, length, 1).run(workload), whole), policy << " on " << model);
      BOOST_TEST(!same_text(retaining(rig, policy, length - 1, 1).run(workload), whole), policy << " on " << model);
    }
  }
}

/// With a prefix cache, in a tight pool of small pages, under a scheduler that cuts, pauses and preempts at random.
/// Gives the tokens that came from the cache.
Tokens check_any_schedule(Rig rig, std::uint64_t seed) {
  Workload workload = sampled_prompts(rig.model, seed, 10);
  const Run alone = rig.run(workload);
  rig.policies.cache = "lru+" + rig.policies.cache;
  rig.script = [at_random = erratic(seed, std::chrono::hours(100))](Step& step) {
    for (const Request& resident : step.resident()) {
      if (resident.generated == 4 && resident.preemptions == 0) step.preempt(resident);
    }
    at_random(step);
  };
  rig.options.block_size = 4;
  rig.size_pool(rig.policies.cache.ends_with("expected-attention") ? 200 : 44, 5);
  workload.max_concurrency = 4;
  const Run run = rig.run(workload);
  const Totals& totals = run.result.totals;
  BOOST_TEST((totals.preemptions > 0 && totals.peak_running > 1 && totals.thinnings > alone.result.totals.thinnings));
  BOOST_TEST((run.completed() == 10 && same_text(run, alone)));
  Tokens hits = 0;
  for (const Outcome& outcome : run.result.requests) {
    hits += outcome.prefix_hit_tokens;
  }
  return hits;
}

BOOST_AUTO_TEST_CASE(a_smaller_one_gives_the_same_bits_under_any_schedule) {
  for (std::uint64_t seed = 0; const char* model : {"qwen3.5-untied", "qwen3"}) {
    const Rig rig = loaded(model);
    for (const std::string& policy : shipped_retentions) {
      BOOST_TEST_INFO_SCOPE(policy << " on " << model);
      Tokens hits = 0;
      for (const Tokens interval : {1, 3, 512}) {
        ++seed;
        hits += check_any_schedule(retaining(rig, policy, 6 + random_below(seed, 0, 12), interval), seed);
      }
      if (policy != "h2o" && policy != "expected-attention") BOOST_TEST(hits > 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(on_reference_too) {
  if (std::ranges::count(real_backends(), "reference", &BackendOptions::name) == 0) return;
  for (const char* policy : {"h2o", "adakv"}) {
    check_any_schedule(retaining(loaded("qwen3.5-thin", "reference"), policy, 9, 3), 1);
  }
}

BOOST_AUTO_TEST_CASE(with_frames_of_two_sizes) {
  Rig rig = real("qwen3");
  rig.table.emplace();
  KvInt4{}.choose(*rig.table);
  rig.table->set_keys(Bf16Codec{}, {0, 1});
  check_any_schedule(retaining(rig, "adakv", 9, 3), 2);
  check_any_schedule(retaining(rig, "pyramidkv", 12, 3), 3);
}

// The second request finds its own text cached beyond its first compaction, and the third a compacted one's output.
BOOST_AUTO_TEST_CASE(what_follows_a_thinning_is_neither_taken_from_the_cache_nor_given_to_it) {
  const Rig rig = loaded("qwen3");
  const auto cut = [&](Tokens prompt, Tokens output) {
    Submission one = request(5, prompt, output);
    one.sampling.logprobs = 8;
    const std::vector<TokenId> text = Prompt::made_up(5, 100).spell(rig.model.text_vocabulary);
    one.forced_output = std::vector(text.begin() + prompt, text.begin() + prompt + output);
    return one;
  };
  for (const auto& requests : {std::vector{cut(90, 1), cut(40, 50)}, std::vector{cut(40, 50), cut(90, 5)}}) {
    Rig caching = retaining(rig, "lru+snapkv", 20, 16);
    caching.script = [](Step& step) {
      for (const Request& resident : step.resident()) {
        if (resident.generated == 45 && resident.preemptions == 0) step.preempt(resident);
      }
      serve_in_order(step);
    };
    const Run run = caching.run(in_turn(requests));
    BOOST_TEST(run[1].prefix_hit_tokens == 32);
    BOOST_TEST(same_text(run, retaining(rig, "snapkv", 20, 16).run(in_turn(requests))));
  }
}

/// Its grant has taken new pages by then, but the back end has not yet moved its tokens.
BOOST_AUTO_TEST_CASE(a_sequence_may_be_preempted_in_the_step_that_compacts_it) {
  Rig rig = retaining(loaded("qwen3"), "knorm", 12, 4);
  Workload workload = together({request(1, 30, 9), request(2, 25, 9)});
  const Run undisturbed = rig.run(workload);
  rig.script = [](Step& step) {
    serve_in_order(step);
    const Request& first = step.resident().front();
    if (first.generated == 1 && first.preemptions == 0) step.preempt(first);
  };
  const Run run = rig.run(workload);
  BOOST_TEST((run.result.totals.preemptions > 0 && same_text(run, undisturbed) && run.pool_after.held() == 0));
}

BOOST_AUTO_TEST_SUITE_END()
