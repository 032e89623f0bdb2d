// Every schedule in tests/data/vllm was recorded from vLLM's own scheduler. The program must give it step for step.

#include <algorithm>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

BOOST_AUTO_TEST_SUITE(schedules)

using namespace serve;
using detail::Json;
namespace fs = std::filesystem;

constexpr Bytes size_limit = 1 << 24;

std::string trace_of(const Json& recorded) {
  std::string trace;
  for (Json request : recorded["requests"]) {
    request["timestamp"] = 1000 * request.value("arrival_step", 0);
    trace += request.dump() + "\n";
  }
  return trace;
}

std::vector<std::string> command_for(const Json& recorded) {
  std::vector<std::string> words{"bench",     "--backend=sim", "--device=unit",
                                 "--trace=-", "--step-log=-",  "--no-skip-idle-start"};
  const bool is_old = recorded.value("vllm", "0.18") == "0.18";
  words.emplace_back(is_old ? "--pool-layout=vllm" : "--pool-layout=vllm-0.36");
  words.emplace_back(is_old ? "--scheduler=vllm-v1" : "--scheduler=vllm-0.36");
  if (recorded["policy"] == "priority") words.back() += "-priority";
  if (recorded.value("async_scheduling", false)) words.emplace_back("--async-scheduling");
  words.push_back("--max-tokens=" + (recorded.contains("max_tokens") ? recorded["max_tokens"].dump() : "exact"));
  words.push_back("--set=chunk=" + std::to_string(recorded.value("long_prefill_token_threshold", 0)));
  words.emplace_back(recorded["layout"] == "hybrid" ? "--model=qwen3.5-4b" : "--model=qwen2.5-7b");
  words.emplace_back(recorded["enable_prefix_caching"] ? "--cache=lru" : "--cache=none");
  if (!recorded["enable_chunked_prefill"]) words.emplace_back("--no-enable-chunked-prefill");
  for (const char* key : {"num_blocks", "block_size", "max_num_seqs", "max_num_batched_tokens", "max_model_len"}) {
    words.push_back("--" + std::string(key) + "=" + recorded[key].dump());
    std::ranges::replace(words.back(), '_', '-');
  }
  return words;
}

/// Each line with only the keys that vLLM's record has.
std::vector<std::string> steps_in(const std::string& log) {
  std::vector<std::string> steps;
  for (const std::string& line : detail::split(log, '\n')) {
    if (line.empty()) continue;
    const Json step = Json::parse(line);
    steps.push_back(step.at("step").dump() + " " + step.at("batch").dump() + " " + step.at("preempted").dump());
  }
  return steps;
}

void compare(const fs::path& folder, const std::string& name) {
  const Json recorded = detail::read_json(folder / (name + ".case.json"), size_limit);
  const test::ProgramRun run = test::run_servelab(command_for(recorded), {.input = trace_of(recorded)});
  BOOST_REQUIRE(test::succeeded(run));
  const std::vector<std::string> ours = steps_in(run.output);
  const std::vector<std::string> theirs = steps_in(detail::read_text(folder / (name + ".steps.jsonl"), size_limit));
  const auto [our_step, their_step] = std::ranges::mismatch(ours, theirs);
  if (our_step != ours.end() && their_step != theirs.end()) BOOST_TEST(*our_step == *their_step);
  BOOST_TEST(ours.size() == theirs.size());
}

BOOST_AUTO_TEST_CASE(every_recorded_schedule_comes_out) {
  const fs::path folder = test::source_path("tests/data/vllm");
  int compared = 0;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (!file.string().ends_with(".case.json")) continue;
    BOOST_TEST_CONTEXT(file.filename()) { compare(folder, file.stem().stem()); }
    ++compared;
  }
  BOOST_TEST(compared >= 15);
}

BOOST_AUTO_TEST_SUITE_END()
