// What each scheduler is for, on seeded workloads. Each check also runs a rival that lacks the property, which shows
// that the workload can tell.

#include <set>

#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

#include "tests/policies/paper.hpp"
#include "tests/support/seeded_checkpoint.hpp"

BOOST_AUTO_TEST_SUITE(properties)

using namespace serve;
using namespace serve::test;

constexpr Bytes mebibyte = 1 << 20;

Result on_a10g(const PolicyNames& names, const Workload& workload, EngineOptions options,
               const StepObserver& observer = {}) {
  options.backend = "sim";
  options.device = "a10g";
  return all_policies().maker(names)(open_model("qwen3.5-4b"), options)->run(workload, observer);
}

Workload mixed_lengths(std::uint64_t seed, double rate = 20) {
  return make_workload({.seed = seed,
                        .num_prompts = 80,
                        .request_rate = rate,
                        .input_len = 700,
                        .output_len = 300,
                        .range_ratio = 0.95,
                        .prefix_len = 200,
                        .prefix_groups = 3});
}

double longest_wait(const Result& result) {
  const auto wait = [](const RequestRecord& request) { return seconds(request.first_token - request.arrival); };
  return wait(std::ranges::max(result.requests, {}, wait));
}

double mean_latency(const Result& result) {
  double sum = 0;
  for (const RequestRecord& request : result.requests) {
    sum += seconds(request.end - request.arrival);
  }
  return sum / std::ssize(result.requests);
}

/// Counts, over a run, the steps that show each habit.
struct Habits {
  std::int64_t stalls = 0;  ///< A resident that has begun to decode got no token.
  std::int64_t mixed = 0;   ///< Prompts and decodes shared the step.
  std::int64_t joined = 0;  ///< A request was admitted while another was decoding.
  std::int64_t preemptions = 0;

  Habits(const PolicyNames& names, std::uint64_t seed) {
    std::set<RequestId> decoding;
    std::set<RequestId> have_decoded;
    const EngineOptions tight{.max_num_batched_tokens = 512, .cache_memory = 600 * mebibyte};
    const Result result = on_a10g(names, mixed_lengths(seed), tight, [&](const StepReport& report) {
      for (const RequestId id : report.preempted) {
        decoding.erase(id);
        have_decoded.erase(id);
      }
      const auto decodes =
          std::ranges::count_if(report.batch, [&](const Work& work) { return decoding.contains(work.request); });
      stalls += report.ran && decodes < std::ssize(decoding) ? 1 : 0;
      mixed += decodes > 0 && report.load.prefills > 0 ? 1 : 0;
      joined += !report.admitted.empty() && !have_decoded.empty() ? 1 : 0;
      for (const Generated& token : report.tokens) {
        if (!decoding.insert(token.request).second) have_decoded.insert(token.request);
      }
      for (const Outcome& outcome : report.ended) {
        decoding.erase(outcome.id);
        have_decoded.erase(outcome.id);
      }
    });
    preemptions = result.totals.preemptions;
    BOOST_TEST(std::ranges::all_of(result.requests, &Outcome::completed));
  }
};

BOOST_AUTO_TEST_CASE(schedulers_keep_their_habits_in_tight_memory) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const auto habits = [&](const char* scheduler) {
      return Habits({scheduler, seed % 2 == 0 ? "none" : "lru"}, seed);
    };
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    for (const char* stall_free : {"sarathi", "orca", "edf", "niyama"}) {
      BOOST_TEST(habits(stall_free).stalls == 0, stall_free << " stalls a decode");
    }
    for (const char* reserving : {"orca", "trtllm-no-evict", "static-batch", "vtc"}) {
      BOOST_TEST(habits(reserving).preemptions == 0, reserving << " preempts");
    }
    for (const char* apart : {"vllm-v0", "sglang", "vtc"}) {
      BOOST_TEST(habits(apart).mixed == 0, apart << " mixes prompts with decodes");
    }
    BOOST_TEST(habits("static-batch").joined == 0);

    BOOST_TEST(habits("vllm-v0").stalls > 0);
    BOOST_TEST(habits("trtllm-max-utilization").preemptions > 0);
    BOOST_TEST(habits("vllm-v1").mixed > 0);
    BOOST_TEST(habits("orca").joined > 0);
  }
}

/// Jobs that all arrive at once, with lengths drawn from a seed.
std::vector<Job> flood_of(int count, std::uint64_t seed, Tokens longest) {
  std::vector<Job> jobs;
  for (int i = 0; i < count; ++i) {
    jobs.push_back({1 + random_below(seed, 2 * i, longest), 1 + random_below(seed, 2 * i + 1, longest)});
  }
  return jobs;
}

/// The largest difference in service between two tenants over any interval in which both have requests waiting.
double service_gap(const Desk& desk, const std::vector<Job>& jobs) {
  std::map<std::string, std::int64_t> waiting;
  for (const Job& job : jobs) {
    ++waiting[job.labels.tenant];
  }
  double lead = 0;
  double least = 0;
  double most = 0;
  desk.run(jobs, [&](const StepReport& report) {
    const auto sign = [&](RequestId id) { return jobs[number(id)].labels.tenant == "x" ? 1 : -1; };
    for (const RequestId id : report.admitted) {
      lead += sign(id) * jobs[number(id)].prompt;
      --waiting[jobs[number(id)].labels.tenant];
    }
    for (const Generated& token : report.tokens) {
      lead += sign(token.request) * 2;
    }
    if (waiting["x"] == 0 || waiting["y"] == 0) return;
    least = std::min(least, lead);
    most = std::max(most, lead);
  });
  return most - least;
}

BOOST_AUTO_TEST_CASE(vtcs_service_gap_stays_within_its_bound) {
  constexpr Tokens longest = 40;
  constexpr Tokens pool = 200;
  constexpr double bound = 2 * std::max(1 * longest, 2 * pool);
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    std::vector<Job> jobs = flood_of(400, seed, longest);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      jobs[i].labels.tenant = i % 4 == 0 ? "y" : "x";
    }
    BOOST_TEST(service_gap({.scheduler = "vtc", .pages = pool}, jobs) <= bound);
    BOOST_TEST(service_gap({.scheduler = "orca", .pages = pool}, jobs) > bound);
  }
}

BOOST_AUTO_TEST_CASE(shortest_first_reaches_the_least_mean_latency_of_one_seat) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const std::vector<Job> jobs = flood_of(30, seed, 50);
    std::multiset<Tokens> lengths;
    for (const Job& job : jobs) {
      lengths.insert(job.output);
    }
    double clock = 0;
    double least = 0;
    for (const Tokens length : lengths) {
      clock += length;
      least += clock / std::ssize(jobs);
    }
    const auto mean = [&](const char* scheduler, const std::map<std::string, std::string>& settings = {}) {
      return mean_latency(Desk{.scheduler = scheduler, .seats = 1, .settings = settings}.run(jobs));
    };
    BOOST_TEST(mean("sjf") == least, boost::test_tools::tolerance(1e-12));
    BOOST_TEST(mean("srpt-oracle") == least, boost::test_tools::tolerance(1e-12));
    BOOST_TEST(mean("sjf", {{"noise", "0.3"}}) > least + 0.1);
    BOOST_TEST(mean("sjf", {{"noise", "0.3"}}) < mean("vllm-v1"));
  }
}

/// One odd job at second 1, in a stream that keeps the only seat busy with a job a second.
std::vector<Job> one_in_a_stream(Job odd, Job usual) {
  std::vector<Job> jobs{usual};
  odd.at = 1;
  jobs.push_back(odd);
  for (usual.at = 1; usual.at < 200; ++usual.at) {
    jobs.push_back(usual);
  }
  return jobs;
}

BOOST_AUTO_TEST_CASE(ageing_bounds_the_longest_wait_under_sjf) {
  const std::vector<Job> jobs = one_in_a_stream({1, 1, 0, {.length_hint = 101}}, {1, 1});
  BOOST_TEST(longest_wait(Desk{.scheduler = "sjf", .seats = 1}.run(jobs)) == 200);
  // It is 100 tokens behind, which 10 s of waiting forgive; its own step takes one more.
  BOOST_TEST(longest_wait(Desk{.scheduler = "sjf", .seats = 1, .settings = {{"ageing", "10"}}}.run(jobs)) == 11);
}

BOOST_AUTO_TEST_CASE(fault_9_lpm_starves_a_cold_request_unless_it_ages) {
  const std::vector<Job> jobs = one_in_a_stream({50, 1}, {101, 1, 0, {}, 100});
  Desk desk{.scheduler = "sglang", .cache = "lru", .seats = 1};
  BOOST_TEST(longest_wait(desk.run(jobs)) == 200);
  desk.settings["ageing"] = "10";
  BOOST_TEST(longest_wait(desk.run(jobs)) == 11);
}

BOOST_AUTO_TEST_CASE(fault_2_a_first_chunk_that_fits_is_preempted_again_and_again) {
  const auto preemptions = [](const char* scheduler) {
    return Desk{.scheduler = scheduler, .budget = 64, .pages = 64, .block_size = 16}
        .run({{480, 300}, {480, 300}})
        .totals.preemptions;
  };
  for (const char* careful : {"sarathi", "vllm-v0", "trtllm-max-utilization", "sjf", "edf", "niyama", "sglang"}) {
    BOOST_TEST(preemptions(careful) <= 1, careful);
  }
  BOOST_TEST(preemptions("vllm-v1") > 20);
}

BOOST_AUTO_TEST_CASE(fault_15_a_policy_can_choose_its_victim) {
  // When the pool is full, the older has computed 20 tokens and the newer 4,000.
  const auto recomputed = [](const char* scheduler) {
    const Result result =
        Desk{.scheduler = scheduler, .budget = 8192, .pages = 4020, .settings = {{"watermark", "0"}}}.run(
            {{15, 10}, {3995, 10}});
    return std::pair{result.requests[0].recomputed_tokens, result.requests[1].recomputed_tokens};
  };
  BOOST_TEST((recomputed("sarathi") == std::pair<Tokens, Tokens>{0, 4000}));
  BOOST_TEST((recomputed("cheapest-victim") == std::pair<Tokens, Tokens>{20, 0}));
}

BOOST_AUTO_TEST_CASE(urgent_requests_go_first_by_priority_and_by_deadline) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    // Every deadline can be met, but only in the one order that the seed hides.
    std::vector<Job> jobs(20, Job{4, 1});
    std::vector<int> places(jobs.size());
    std::iota(places.begin(), places.end(), 0);
    std::ranges::sort(places, {}, [&](int place) { return random_bits(seed, place); });
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      jobs[i].labels = {.priority = places[i], .slo = {.ttft = Duration{places[i] + 1}}};
    }
    const auto all_in_time = [&](const char* scheduler) {
      const Result result = Desk{.scheduler = scheduler, .budget = 4}.run(jobs);
      return std::ranges::all_of(result.requests, [&](const RequestRecord& request) {
        return request.first_token - request.arrival <= jobs[number(request.id)].labels.slo.ttft;
      });
    };
    BOOST_TEST(all_in_time("edf"));
    BOOST_TEST(all_in_time("niyama"));
    BOOST_TEST(all_in_time("vllm-v1-priority"));
    BOOST_TEST(!all_in_time("vllm-v1"));
  }
}

BOOST_AUTO_TEST_CASE(niyama_keeps_tokens_on_time_beside_a_long_prompt) {
  const Slo slo{.ttft = Duration{0.1}, .tpot = Duration{0.06}};
  Workload workload;
  workload.add({.prompt = Prompt::made_up(1, 20), .max_tokens = 200, .labels = {.slo = slo}});
  workload.add({.prompt = Prompt::made_up(2, 20'000), .max_tokens = 1}, Duration{0.1});
  const auto late_tokens = [&](const char* scheduler) {
    const Result result = on_a10g({scheduler}, workload, {});
    int place = 0;
    return std::ranges::count_if(result.token_times(result.requests[0]),
                                 [&](Time time) { return time > result.start + slo.ttft + place++ * slo.tpot; });
  };
  BOOST_TEST(late_tokens("niyama") == 0);
  BOOST_TEST(late_tokens("edf") > 0);
}

BOOST_AUTO_TEST_CASE(fastserve_lets_a_short_prompt_skip_ahead_and_never_recomputes) {
  Workload workload;
  workload.add({.prompt = Prompt::made_up(1, 2000), .max_tokens = 300});
  workload.add({.prompt = Prompt::made_up(2, 20), .max_tokens = 2});
  workload.add({.prompt = Prompt::made_up(3, 20), .max_tokens = 2}, Duration{2});
  const Result result = on_a10g({"fastserve"}, workload, {.settings = {{"batch", "1"}}});
  BOOST_TEST((result.requests[1].end < result.requests[0].first_token));
  BOOST_TEST((result.requests[2].end < result.requests[0].end));
  BOOST_TEST(result.totals.preemptions == 0);
  const Result in_turn = on_a10g({"vllm-v1"}, workload, {.max_num_seqs = 1});
  BOOST_TEST((in_turn.requests[2].end > in_turn.requests[0].end));
}

BOOST_AUTO_TEST_CASE(the_tutorials_pins_keep_agent_prefixes_through_tool_calls) {
  const auto run = [](double tool_seconds, double think_seconds) {
    const Workload agents = make_workload({.num_prompts = 40,
                                           .request_rate = 2,
                                           .input_len = 2000,
                                           .output_len = 30,
                                           .turns = 4,
                                           .turn_len = 100,
                                           .think_seconds = think_seconds,
                                           .tool_seconds = tool_seconds});
    return on_a10g({"pin-tool-calls", "lru"}, agents, {.cache_memory = 1500 * mebibyte});
  };
  const Result pinned = run(3, 0);
  const Result unannounced = run(0, 3);  // The same pauses, without the attribute that the pins go by.
  const auto later_turns_that_hit = [&](const Result& result) {
    return std::ranges::count_if(result.requests, [](const Outcome& request) { return request.prefix_hit_tokens > 0; });
  };
  BOOST_TEST(later_turns_that_hit(pinned) > 10 * later_turns_that_hit(unannounced));
  BOOST_TEST(pinned.measurements.at(0).key == "pin-tool-calls.hits");
  BOOST_TEST(pinned.measurements.at(0).value == later_turns_that_hit(pinned));
  BOOST_TEST(pinned.measurements.at(0).value + pinned.measurements.at(1).value == 40 * 3);
}

BOOST_AUTO_TEST_CASE(every_scheduler_gives_the_same_digest_on_cpu) {
  const Model model = seeded_model("qwen3.5-tied");
  const Workload workload = make_workload({.num_prompts = 12,
                                           .input_len = 24,
                                           .output_len = 16,
                                           .range_ratio = 0.9,
                                           .prefix_len = 20,
                                           .overlay = {.tenants = 3, .priorities = 3, .length_hints = 0.5}});
  std::set<std::uint64_t> digests;
  std::set<std::size_t> step_counts;
  for (const auto& scheduler : all_policies().schedulers()) {
    const EngineOptions options{.threads = 1, .max_num_seqs = 4, .max_num_batched_tokens = 32};
    const Result result = all_policies().maker({scheduler.name, "lru", "int4"})(model, options)->run(workload, {});
    digests.insert(measure(result, workload).output_digest);
    step_counts.insert(result.step_ends.size());
  }
  BOOST_TEST(digests.size() == 1);
  BOOST_TEST(step_counts.size() > 3);
}

BOOST_AUTO_TEST_SUITE_END()
