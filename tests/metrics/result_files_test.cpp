// What `servelab bench` writes: the result, the step log, the timeline and the words, on runs worked out on paper.

#include <algorithm>
#include <cmath>
#include <set>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

BOOST_AUTO_TEST_SUITE(result_files)

using namespace serve;
using namespace serve::test;
using detail::Json;
using Words = std::vector<std::string>;

// In a pool of 4 pages, request 1 is preempted in step 2 and comes back in step 4. Request 2 never fits, and
// request 3 queues behind request 1.
//   step     0     1    2     3    4     5
//   batch    0:31  0:1  0:1   0:1  1:33  1:1
//            1:31  1:1  (!1)       3:8
constexpr const char* paper_trace = R"(
{"timestamp": 0, "input_length": 31, "output_length": 4, "tenant": "a \"b\"", "conversation": 1}
{"timestamp": 0, "input_length": 31, "output_length": 4, "tenant": "c", "slo_e2el_ms": 5000}
{"timestamp": 0, "input_length": 99, "output_length": 1, "tenant": "c", "conversation": 2}
{"timestamp": 2500, "input_length": 8, "output_length": 1, "tenant": "c", "conversation": 1}
)";

ProgramRun on_paper(Words flags) {
  flags.insert(flags.begin(), {"bench", "--backend=sim", "--device=unit", "--model=qwen2.5-7b", "--trace=-"});
  flags.insert(flags.end(), {"--num-blocks=4", "--cache=none"});
  return run_servelab(flags, {.input = paper_trace});
}

Json json_of(const ProgramRun& run) {
  BOOST_REQUIRE(succeeded(run));
  return Json::parse(run.output);
}

std::vector<Json> lines_of(const std::string& text) {
  std::vector<Json> lines;
  for (const std::string& line : detail::split(text, '\n')) {
    if (!line.empty()) lines.push_back(Json::parse(line));
  }
  return lines;
}

void expect(const Json& object, const char* expected) {
  const Json members = Json::parse(expected);
  for (const auto& member : members.items()) {
    const Json found = object.value(member.key(), Json("absent"));
    BOOST_TEST((found == member.value()), member.key() << " is " << found.dump() << ", not " << member.value().dump());
  }
}

BOOST_AUTO_TEST_CASE(the_result_has_the_figures_worked_out_on_paper) {
  const Json result = json_of(on_paper({"--result-filename=-", "--save-detailed", "--goodput=ttft:2000"}));
  expect(result, R"({"format_version": 1, "num_prompts": 4, "completed": 3, "failed": 1, "duration": 6, "steps": 6,
    "total_input_tokens": 70, "total_output_tokens": 9, "mean_ttft_ms": 1500, "max_itl_ms": 3000, "mean_jct_ms": 5000,
    "preemptions": 1, "recomputed_tokens": 32, "prefix_hit_tokens": 0, "computed_tokens": 108, "slo_attainment": 0.25,
    "peak_running": 2, "peak_waiting": 2, "step_seconds": {"decode": 4, "prefill": 2, "mixed": 0},
    "input_lens": [31, 31, 99, 8], "output_lens": [4, 4, 0, 1], "ttfts": [1, 1, 0, 2.5], "start_times": [0, 0, 0, 2.5],
    "itls": [[1, 1, 1], [1, 3, 1], [], []], "request_preemptions": [0, 1, 0, 0], "request_rate": null})");
  expect(result["waits"][1], R"({"memory": 2, "step_running": 0, "scheduler": 0})");
  expect(result["waits"][3], R"({"memory": 1, "step_running": 0.5})");
  expect(result["mean_wait_ms"], R"({"memory": 1000, "token_budget": 0})");
  expect(result["by"]["tenant"]["a \"b\""], R"({"completed": 1, "failed": 0, "slo_attainment": 1})");
  expect(result["by"]["tenant"]["c"], R"({"completed": 2, "failed": 1, "request_goodput": 0})");
  expect(result["over_time"], R"({"running": [2, 2, 1, 1, 2, 1], "generated_tokens": [2, 4, 5, 6, 8, 9]})");
  expect(result["provenance"], R"({"simulated": true, "caveats": ["simulated on unit", "uncalibrated profile"]})");
  BOOST_TEST(contains(result["errors"][2].get<std::string>(), "it needs 99 tokens"));
}

Json tiny_run_on_cpu(Words flags) {
  flags.insert(flags.begin(), {"bench", "--model", source_path("tests/data/tiny-qwen3.5"), "--result-filename=-",
                               "--num-prompts=4", "--input-len=20", "--output-len=5", "--threads=1"});
  return json_of(run_servelab(flags));
}

BOOST_AUTO_TEST_CASE(every_key_of_vllm_is_there) {
  const Json client = detail::read_json(source_path("tests/data/vllm/bench_client.json"), 1 << 20);
  const Json simulated = json_of(on_paper({"--result-filename=-", "--save-detailed"}));
  for (const Json& result : {simulated, tiny_run_on_cpu({"--save-detailed"})}) {
    for (const char* list : {"result_keys", "extra_keys_with_save_detailed"}) {
      for (const Json& key : client[list]) {
        BOOST_TEST(result.contains(key.get<std::string>()), key.dump() << " is absent");
      }
    }
  }
}

/// On `unit` with one batch slot, two jobs' turns of three tokens alternate, so the jobs take 9 and 12 seconds.
BOOST_AUTO_TEST_CASE(goodput_takes_targets_for_gaps_and_for_jobs) {
  const auto attainment = [](const std::string& target) {
    return json_of(
               run_servelab({"bench", "--backend=sim", "--device=unit", "--result-filename=-", "--num-prompts=2",
                             "--input-len=4", "--output-len=3", "--turns=2", "--max-num-seqs=1", "--goodput", target}))
        .at("slo_attainment")
        .get<double>();
  };
  BOOST_TEST(attainment("itl:1000") == 1);
  BOOST_TEST(attainment("itl:999") == 0);
  BOOST_TEST(attainment("jct:8999") == 0);
  BOOST_TEST(attainment("jct:9000") == 0.5);
  BOOST_TEST(attainment("jct:12000") == 1);
}

BOOST_AUTO_TEST_CASE(the_digest_follows_the_text_and_not_the_schedule) {
  const Json result = tiny_run_on_cpu({});
  const Json rescheduled = tiny_run_on_cpu({"--scheduler=static-batch", "--max-num-seqs=3", "--cache=lru"});
  BOOST_TEST((result["steps"] != rescheduled["steps"] && result["output_digest"] == rescheduled["output_digest"]));
  BOOST_TEST((result["output_digest"] != tiny_run_on_cpu({"--seed=1"})["output_digest"]));
}

Json simulate(Words flags) {
  flags.insert(flags.begin(), {"bench", "--backend=sim", "--device=a10g", "--result-filename=-", "--num-prompts=60"});
  return json_of(run_servelab(flags));
}

BOOST_AUTO_TEST_CASE(the_recorded_settings_give_the_same_result_again) {
  const Json first = simulate({"--request-rate=3.7", "--range-ratio=0.3", "--seed=5", "--cache-memory=300MiB",
                               "--scheduler=static-batch", "--set=reserve=limit", "--no-enable-chunked-prefill"});
  Words command{"bench", "--result-filename=-"};
  for (const auto& setting : first["provenance"]["settings"].items()) {
    for (const Json& text : setting.value()) {
      command.push_back("--" + setting.key() + "=" + text.get<std::string>());
    }
  }
  const Json again = json_of(run_servelab(command));
  BOOST_TEST((again["p99_e2el_ms"] == first["p99_e2el_ms"] && again["provenance"] == first["provenance"]));
}

BOOST_AUTO_TEST_CASE(the_bottleneck_is_the_limit_that_was_set) {
  const auto sentence = [](const Words& flags) { return simulate(flags)["bottleneck"].get<std::string>(); };
  BOOST_TEST(contains(sentence({"--max-num-seqs=4"}), "The bottleneck is --max-num-seqs:"));
  BOOST_TEST(contains(sentence({"--cache-memory=256MiB"}), "cache memory, which held at most 3 requests"));
  BOOST_TEST(contains(sentence({"--output-len=2"}), "the budget of 2048 tokens a step"));
  BOOST_TEST(contains(sentence({"--output-len=2"}), "went to matrix arithmetic"));
  BOOST_TEST(contains(sentence({"--scheduler=static-batch", "--request-rate=1"}), "admission rule of static-batch"));
  BOOST_TEST(contains(sentence({"--request-rate=0.1"}), "Requests hardly queued"));
  BOOST_TEST(contains(sentence({"--request-rate=0.1"}), "went to streaming the weights"));
}

BOOST_AUTO_TEST_CASE(a_long_run_keeps_evenly_spaced_snapshots) {
  const Json result = json_of(run_servelab({"bench", "--backend=sim", "--device=unit", "--result-filename=-",
                                            "--cache=none", "--num-prompts=1", "--output-len=3000"}));
  const Json& times = result["over_time"]["time"];
  BOOST_TEST(times.size() == 375);
  BOOST_TEST(std::ranges::all_of(times, [step = -7](double time) mutable { return time == (step += 8); }));
}

BOOST_AUTO_TEST_CASE(the_step_log_has_a_line_a_step) {
  const std::vector<Json> steps = lines_of(on_paper({"--step-log=-"}).output);
  BOOST_REQUIRE(steps.size() == 6);
  expect(steps[0], R"({"step": 0, "batch": [[0, 31], [1, 31]], "admitted": [0, 1], "ended": [2], "version": 1})");
  expect(steps[2], R"({"batch": [[0, 1]], "preempted": [1], "running": 1, "waiting": 1, "obstacle": "memory"})");
  expect(steps[4], R"({"batch": [[1, 33], [3, 8]], "ended": [3], "start": 4, "duration": 1, "version": "absent"})");
  expect(steps[4]["load"], R"({"prefills": 2, "prefill_tokens": 41, "prefill_pairs": 597, "logit_rows": 2})");
  expect(steps[4]["pool"], R"({"pages": 3670016, "states": 0, "cached": 0})");  // 4 pages of 16 x 56 KiB
}

/// Each request's slices as "name from-to", in seconds. It checks that they nest as the format demands.
std::map<std::string, std::string> request_slices(const Json& events) {
  std::map<std::string, std::vector<Json>> open;
  std::map<std::string, std::string> slices;
  for (const Json& event : events) {
    if (event["ph"] != "b" && event["ph"] != "e") continue;
    const std::string id = event.at("id2").at("local");
    if (event["ph"] == "b") {
      open[id].push_back(event);
      continue;
    }
    BOOST_REQUIRE((!open[id].empty() && open[id].back()["name"] == event["name"]));
    const auto second = [](const Json& mark) { return Json(mark["ts"].get<double>() / 1e6).dump(); };
    slices[id] += event["name"].get<std::string>() + " " + second(open[id].back()) + "-" + second(event) + "; ";
    open[id].pop_back();
  }
  BOOST_TEST(std::ranges::all_of(open, [](const auto& stack) { return stack.second.empty(); }));
  return slices;
}

BOOST_AUTO_TEST_CASE(the_timeline_tells_each_requests_story) {
  const Json timeline = json_of(on_paper({"--timeline=-"}));
  const auto slices = request_slices(timeline["traceEvents"]);
  BOOST_TEST(slices.at("0x1") ==
             "prefill 0.0-1.0; decode 1.0-2.0; preempted 2.0-4.0; recompute 4.0-5.0; decode 5.0-6.0; "
             "request 1 (length) 0.0-6.0; ");
  BOOST_TEST(slices.at("0x2") == "request 2 (refused) 0.0-0.0; ");
  BOOST_TEST(slices.at("0x3") == "queued 2.5-4.0; prefill 4.0-5.0; request 3 (length) 2.5-5.0; ");
  expect(timeline["otherData"], R"({"format_version": 1, "scheduler": "vllm-v1"})");
}

BOOST_AUTO_TEST_CASE(the_timelines_steps_never_overlap_and_its_counters_fall_when_idle) {
  const Json timeline = json_of(run_servelab({"bench", "--backend=sim", "--timeline=-", "--num-prompts=3",
                                              "--request-rate=0.01", "--burstiness=inf", "--output-len=40"}));
  std::int64_t end = 0;
  std::vector<int> running;
  std::vector<bool> holds_pages;
  for (const Json& event : timeline["traceEvents"]) {
    if (event["name"] == "requests") running.push_back(event["args"]["running"]);
    if (event["name"] == "pool bytes") holds_pages.push_back(event["args"]["pages"] != 0);
    if (event["ph"] != "X") continue;
    const auto nanoseconds = [&](const char* key) { return std::llround(1e3 * event[key].get<double>()); };
    BOOST_REQUIRE(nanoseconds("ts") >= end);
    end = nanoseconds("ts") + nanoseconds("dur");
  }
  BOOST_TEST((std::ranges::count(running, 1) == 120 && std::ranges::count(running, 0) == 3));
  BOOST_TEST(std::ranges::count(holds_pages, false) == 3);
}

BOOST_AUTO_TEST_CASE(explaining_a_request_that_is_not_there_is_refused_before_the_run) {
  BOOST_TEST(refused(run_servelab({"bench", "--backend=sim", "--num-prompts=4", "--explain=4", "--step-log=-"}),
                     "only 4 requests"));
}

BOOST_AUTO_TEST_CASE(the_table_and_the_explanation_tell_the_same_run) {
  const ProgramRun run = on_paper({"--explain=1"});
  for (const char* part :
       {"3 completed and 1 failed in 6.00 s", "70 in, 9 out", "32 tokens recomputed",
        "2.000 s  step 2              is preempted", "3.000 s  step 3              waits: there is no memory",
        "is admitted with 0 tokens cached, and computes 33", "6.000 s", "simulated on unit"}) {
    BOOST_TEST(contains(run.output, part));
  }
  BOOST_TEST(contains(run.errors, "Request 2 was refused"));
}

BOOST_AUTO_TEST_CASE(a_run_that_fails_leaves_earlier_files_as_they_were) {
  const ScratchFolder folder;
  Words flags;
  for (const char* flag : {"result-filename", "step-log", "timeline"}) {
    flags.push_back("--" + std::string(flag) + "=" + folder.write(flag, "earlier").string());
  }
  const auto contents = [&] {
    std::multiset<std::string> texts;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder.path())) {
      texts.insert(detail::read_text(file, 1 << 20));
    }
    return texts;
  };
  flags.emplace_back("--max-model-len=99999");
  BOOST_TEST(refused(on_paper(flags), "--max-model-len"));
  BOOST_TEST((contents().size() == 3 && contents().count("earlier") == 3));

  flags.back() = "--save-detailed";
  BOOST_TEST(succeeded(on_paper(flags)));
  BOOST_TEST((contents().size() == 3 && !contents().contains("earlier")));

  const ProgramRun full_disk = on_paper({"--result-filename=/dev/full"});
  BOOST_TEST((full_disk.status == 1 && contains(full_disk.errors, "/dev/full: cannot write")));
}

BOOST_AUTO_TEST_SUITE_END()
