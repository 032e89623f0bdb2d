// A request's way through the engine: submit, step and cancel, the clock, the client, and sampling.

#include <algorithm>
#include <cmath>
#include <limits>

#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/sim/sim.hpp>

#include "tests/engine/rig.hpp"

BOOST_AUTO_TEST_SUITE(lifecycle)

using namespace serve;
using namespace serve::test;

BOOST_AUTO_TEST_CASE(steps_carry_a_request_from_submission_to_its_end) {
  Rig rig = plain_on_paper();
  rig.options.max_num_batched_tokens = 8;
  const auto engine = rig.make();
  engine->advance_to(at_second(10));
  const RequestId id = engine->submit(request(0, 12, 2));
  BOOST_TEST((engine->busy() && engine->pool().held() == 0));

  const StepReport first = engine->step();
  BOOST_TEST((first.admitted == std::vector{id} && first.tokens.empty() && !first.batch.at(0).samples));
  BOOST_TEST(engine->pool().pages == engine->info().footprint.page);
  const StepReport second = engine->step();
  BOOST_TEST((second.batch.at(0).start == 8 && second.tokens.size() == 1 && second.ended.empty()));
  const Outcome outcome = engine->step().ended.at(0);
  BOOST_TEST((outcome.ending == Ending::length && outcome.generated == 2));
  BOOST_TEST((outcome.arrival == at_second(10) && outcome.first_token == at_second(12)));
  BOOST_TEST((outcome.end == at_second(13) && engine->now() == outcome.end));
  BOOST_TEST((!engine->busy() && !engine->cancel(id) && !engine->cancel(RequestId{99})));
}

BOOST_AUTO_TEST_CASE(news_alone_is_no_step) {
  const auto engine = plain_on_paper().make();
  BOOST_TEST(engine->cancel(engine->submit(request(0, 12, 2))));
  engine->submit(request(1, 32768, 2));
  BOOST_TEST(engine->busy());
  const StepReport& report = engine->step();
  BOOST_TEST((!report.ran && engine->now() == at_second(0) && !engine->busy()));
  BOOST_TEST((report.ended.at(0).ending == Ending::cancelled));
  BOOST_TEST(contains(report.ended.at(1).reason, "leaves no room for output within the model length of 32768"));
}

BOOST_AUTO_TEST_CASE(a_malformed_request_is_thrown_back_and_the_engine_goes_on) {
  const auto engine = plain_on_paper().make();
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<std::pair<Submission, const char*>> cases{
      {{}, "the prompt is empty"},
      {{.prompt = {1}, .max_tokens = 0}, "the output limit"},
      {{.prompt = {1}, .output_length = 0}, "the output length"},
      {{.prompt = {1, 152064}}, "token id 152064 in the prompt"},
      {{.prompt = {1}, .stop_tokens = {-1}}, "token id -1 in the stop tokens"},
      {{.prompt = {1}, .forced_output = {152064}}, "in the continuation"},
      {{.prompt = {1}, .sampling = {.temperature = nan}}, "temperature"},
      {{.prompt = {1}, .sampling = {.top_k = -1}}, "top-k"},
      {{.prompt = {1}, .sampling = {.top_p = 0}}, "top-p"},
      {{.prompt = {1}, .sampling = {.min_p = 2}}, "min-p"},
      {{.prompt = {1}, .sampling = {.logprobs = 152065}}, "152065 log-probabilities"}};
  for (const auto& one : cases) {
    BOOST_TEST(refuses([&] { engine->submit(one.first); }, one.second));
    BOOST_TEST(refuses([&] { run_on(*engine, together({request(0, 1, 1), one.first})); }, "request 1: "));
  }
  BOOST_TEST(refuses([&] { engine->advance_to(never); }, "finite"));
  BOOST_TEST(refuses([&] { engine->advance_to(at_second(nan)); }, "finite"));
  BOOST_TEST((!engine->busy() && engine->now() == at_second(0)));
  BOOST_TEST(run_on(*engine, together({request(0, 4, 2)})).schedule() == "0:4 | 0:1");
}

/// Fails on hearing of an event, after the engine has begun to act on it.
template <class Event>
struct Fragile {
  using Events = Listen<Event>;
  static void on(const Event& /*event*/) { throw std::logic_error("a bug in the policy"); }
  static void schedule(Step& step) { serve_in_order(step); }
};

template <class Event>
void check_that_an_error_ends_the_engine() {
  const Rig rig = plain_on_paper();
  Engine<Fragile<Event>, None, Bf16> engine(rig.model, rig.options);
  const auto use = [&] {
    const RequestId id = engine.submit(request(0, 4, 2));
    engine.step();
    engine.cancel(id);
  };
  BOOST_CHECK_THROW(use(), std::logic_error);
  BOOST_CHECK_THROW(engine.step(), Error);
}

BOOST_AUTO_TEST_CASE(after_an_error_in_a_policy_the_engine_refuses_work) {
  check_that_an_error_ends_the_engine<Arrived>();
  check_that_an_error_ends_the_engine<Admitted>();
  check_that_an_error_ends_the_engine<Finished>();
}

BOOST_AUTO_TEST_CASE(the_models_length_and_the_true_length_cut_an_output) {
  Rig rig = plain_on_paper();
  rig.options.max_model_len = 20;
  Submission replayed = request(1, 4, 10);
  replayed.output_length = 3;
  const Run run = rig.run(together({request(0, 15, 100), replayed, request(2, 19, 100)}));
  BOOST_TEST((run[0].generated == 5 && run[1].generated == 3 && run[2].generated == 1 && run.completed() == 3));
}

BOOST_AUTO_TEST_CASE(the_clock_jumps_over_idle_time_but_unit_ticks) {
  Workload workload;
  workload.add(request(0, 4, 1), Duration(3));
  Rig rig = plain_on_paper();
  BOOST_TEST(rig.run(workload).schedule() == "| | | 0:4");
  rig.options.device = "h100";
  const Run run = rig.run(workload);
  BOOST_TEST((run.steps.size() == 1 && run.steps[0].start == at_second(3)));
}

BOOST_AUTO_TEST_CASE(the_client_holds_back_followers_and_the_excess) {
  Workload workload = together({request(0, 4, 3), request(1, 4, 1), request(2, 4, 1), request(3, 40000, 1)});
  workload.arrivals.push_back({.request = request(4, 4, 1), .after = 0, .delay = Duration(2)});
  workload.arrivals.push_back({.request = request(5, 4, 1), .at = Duration(9), .after = 3});
  workload.max_concurrency = 2;
  const Run run = plain_on_paper().run(workload);
  std::vector<double> arrivals;
  for (const RequestRecord& one : run.result.requests) {
    arrivals.push_back(seconds(one.arrival));
  }
  BOOST_TEST(arrivals == (std::vector<double>{0, 0, 1, 2, 5, 9}), boost::test_tools::per_element());
}

/// Waits for a second request, or until second 100.
void wait_for_company(Step& step) {
  if (step.resident_count() == 0 && step.waiting_count() < 2 && step.now() < at_second(100)) {
    return step.wake_at(at_second(100));
  }
  serve_in_order(step);
}

BOOST_AUTO_TEST_CASE(an_arrival_ends_a_schedulers_sleep) {
  Rig rig = plain_on_paper();
  rig.script = wait_for_company;
  Workload workload = together({request(0, 4, 1)});
  BOOST_TEST(seconds(rig.run(workload)[0].end) == 101);

  workload.add(request(1, 40000, 1), Duration(5));  // Refused, so no company.
  workload.add(request(2, 4, 1), Duration(7));
  const Run run = rig.run(workload);
  BOOST_TEST(seconds(run[0].end) == 8);
  BOOST_TEST(seconds(run[0].waits[Obstacle::scheduler]) == 7);

  DeviceProfile slow_front_end = load_profile("unit");
  slow_front_end.front_end.intake = 0.5;
  rig.options.profile = std::make_shared<DeviceProfile>(slow_front_end);
  BOOST_TEST(seconds(rig.run(workload)[0].end) == 8.5);
}

BOOST_AUTO_TEST_CASE(shedding_load_between_sleeps_is_progress) {
  Rig rig = plain_on_paper();
  rig.script = [](Step& step) {
    step.reject(step.waiting().front(), "shed");
    step.wake_at(step.now() + Duration(1));
  };
  const Run run = rig.run(together(std::vector(1100, request(0, 4, 1))));
  BOOST_TEST((run[1099].reason == "shed" && run[1099].end == at_second(1099)));
}

BOOST_AUTO_TEST_CASE(a_cpu_runs_step_times_give_the_same_batches_on_sim) {
  for (const char* scheduler : {"vllm-v1", "static-batch"}) {
    Rig rig = real("qwen3.5-tied");
    rig.policies = {.scheduler = scheduler, .cache = "lru"};
    rig.options.max_num_batched_tokens = 40;
    rig.size_pool(12, 4);
    Workload workload = overlapping_prompts(1, 40, 90);
    const Result flood = rig.run(workload).result;
    // Arrivals at about the rate that this machine serves them, so that which step sees them depends on the times.
    for (std::size_t i = 20; i < workload.arrivals.size(); ++i) {
      workload.arrivals[i].at = (flood.end - flood.start) * i / 40;
    }
    const Run measured = rig.run(workload);

    std::vector<Duration> times;
    std::ranges::transform(measured.steps, std::back_inserter(times), &StepReport::duration);
    rig.options.device = "cpu";
    rig.options.loaded_backend = make_sim_backend(rig.model, rig.codecs(), load_profile("cpu"), {.step_times = times});
    const Run replayed = rig.run(workload);
    BOOST_TEST(replayed.schedule() == measured.schedule());
    BOOST_TEST((replayed.result.step_ends == measured.result.step_ends));
    BOOST_TEST((!replayed.result.engine.backend.has_tensors && measured.result.totals.checkpoints_saved > 0));
    if (rig.policies.scheduler == "vllm-v1") BOOST_TEST(measured.result.totals.preemptions > 0);
  }
}

std::vector<TokenId> text_of(const RequestRecord& one) {
  std::vector<TokenId> ids;
  std::ranges::transform(one.output, std::back_inserter(ids), &Sample::token);
  return ids;
}

Submission sampled(std::optional<std::uint64_t> seed) {
  Submission submission = request(0, 5, 12);
  submission.sampling = {.temperature = 5, .seed = seed};
  return submission;
}

BOOST_AUTO_TEST_CASE(each_request_has_a_random_stream_of_its_own) {
  Rig rig = real("llama");
  const Workload workload = together({sampled(1), sampled(1), sampled(2), sampled({}), sampled({})});
  const Run run = rig.run(workload);
  BOOST_TEST((text_of(run[0]) == text_of(run[1]) && run[0].digest == run[1].digest));
  BOOST_TEST((text_of(run[0]) != text_of(run[2]) && run[0].digest != run[2].digest));
  BOOST_TEST((text_of(run[3]) != text_of(run[4])));
  BOOST_TEST((text_of(rig.run(workload)[3]) == text_of(run[3])));

  rig.options.seed = 1;
  const Run reseeded = rig.run(workload);
  BOOST_TEST((text_of(reseeded[0]) == text_of(run[0]) && text_of(reseeded[3]) != text_of(run[3])));
}

BOOST_AUTO_TEST_CASE(a_stop_token_is_the_last_of_an_output) {
  Rig rig = real("llama");
  const std::vector<TokenId> whole = text_of(rig.run(together({sampled(1)}))[0]);
  BOOST_REQUIRE(std::ranges::count(whole, whole[3]) + std::ranges::count(whole, whole[6]) == 2);
  rig.model.stop_tokens = {whole[3]};
  std::vector<Submission> requests(3, sampled(1));
  requests[1].ignore_eos = false;
  requests[2].stop_tokens = {whole[6]};
  const Run run = rig.run(together(requests));
  BOOST_TEST((run[0].ending == Ending::length && text_of(run[0]) == whole));
  BOOST_TEST((run[1].ending == Ending::stop && text_of(run[1]) == std::vector(whole.begin(), whole.begin() + 4)));
  BOOST_TEST((run[2].ending == Ending::stop && text_of(run[2]) == std::vector(whole.begin(), whole.begin() + 7)));
}

BOOST_AUTO_TEST_CASE(a_forced_token_is_scored_and_read_like_one_of_the_prompt) {
  const Rig rig = real("qwen3.5-tied");
  const Sampling scored{.logprobs = rig.model.shape.vocabulary};
  const Run run = rig.run(together({{.prompt = {5, 6}, .max_tokens = 3, .sampling = scored, .forced_output = {7, 8}},
                                    {.prompt = {5, 6, 7, 8}, .max_tokens = 1, .sampling = scored},
                                    {.prompt = {5, 6}, .max_tokens = 1}}));
  const Sample& forced = run[0].output.at(1);
  BOOST_TEST((forced.token == 8 && std::ranges::count(forced.top, TokenLogprob{8, forced.logprob}) == 1));
  double total = 0;
  for (const TokenLogprob& candidate : forced.top) {
    total += std::exp(candidate.logprob);
  }
  BOOST_TEST(std::abs(total - 1) < 1e-5);
  BOOST_TEST((run[0].output.at(2) == run[1].output.at(0)));
  BOOST_TEST((run[2].output.at(0).top.empty() && run[2].output.at(0).token == run[0].output.at(0).top.at(0).token));
}

BOOST_AUTO_TEST_CASE(the_presence_penalty_remembers_the_output_across_a_preemption) {
  Rig rig = real("llama");
  rig.script = [](Step& step) {
    if (step.resident_count() > 0 && step.resident().front().generated % 7 == 0) step.preempt(step.resident().front());
    serve_in_order(step);
  };
  Submission submission = request(0, 5, 60);
  const auto distinct = [&] {
    std::vector<TokenId> ids = text_of(rig.run(together({submission}))[0]);
    std::ranges::sort(ids);
    return std::unique(ids.begin(), ids.end()) - ids.begin();
  };
  BOOST_TEST(distinct() < 60);
  submission.sampling.presence_penalty = 1000;
  BOOST_TEST(distinct() == 60);
}

BOOST_AUTO_TEST_CASE(an_observer_may_cancel_but_not_submit_or_step) {
  const Workload workload = together({request(0, 8, 4), request(1, 8, 4)});
  const auto observed_by = [&](const std::function<void(AnyEngine&)>& meddle) {
    const auto engine = plain_on_paper().make();
    return engine->run(workload, [&](const StepReport& /*report*/) { meddle(*engine); });
  };
  const Result result = observed_by([](AnyEngine& engine) { engine.cancel(RequestId{1}); });
  BOOST_TEST((result.requests[0].ending == Ending::length && result.requests[1].ending == Ending::cancelled));
  const auto says_why = [](const Error& error) { return contains(error.what(), "an observer of run() cannot"); };
  BOOST_CHECK_EXCEPTION(observed_by([](AnyEngine& engine) { engine.submit(request(2, 8, 4)); }), Error, says_why);
  BOOST_CHECK_EXCEPTION(observed_by([](AnyEngine& engine) { engine.step(); }), Error, says_why);
}

BOOST_AUTO_TEST_SUITE_END()
