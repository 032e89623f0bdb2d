// Made-up runs whose metrics vLLM's own calculate_metrics gave: see tests/oracles/metrics_expected.py.

#include <cmath>

#include <serve/study/catalogue.hpp>

#include "src/support/json.hpp"
#include "tests/support/support.hpp"
#include "tools/run/bench.hpp"

BOOST_AUTO_TEST_SUITE(vllm_metrics)

using namespace serve;
using namespace serve::detail;

RequestRecord record_of(const Json& request, const std::vector<Time>& step_ends) {
  RequestRecord record;
  record.ending = request["completed"] ? Ending::length : Ending::refused;
  record.arrival = at_second(request["arrival"]);
  record.prompt_length = request["input_length"];
  for (const std::int64_t step : request["token_steps"]) {
    std::vector<StepRun>& runs = record.token_steps;
    if (runs.empty() || runs.back().first + runs.back().count != step) runs.push_back({.first = step});
    ++runs.back().count;
    ++record.generated;
    record.first_token = std::min(record.first_token, step_ends.at(step));
    record.end = step_ends.at(step);
  }
  return record;
}

Json result_file_of(const Json& recorded, const Json& percentiles) {
  const auto target = [&](const char* name) { return Duration(recorded["goodput"].value(name, HUGE_VAL) / 1e3); };
  const BenchSettings settings{
      .goodput = {target("ttft"), target("tpot"), target("e2el")}, .percentiles = percentiles, .save_detailed = true};
  BenchRun run;
  run.result.engine = shipped_policies().maker({})(open_model("qwen3.5-4b"), {.backend = "sim"})->info();
  for (const double end : recorded["step_ends"]) {
    run.result.step_ends.push_back(at_second(end));
  }
  for (const Json& request : recorded["requests"]) {
    run.workload.add({});
    run.result.requests.push_back(record_of(request, run.result.step_ends));
    run.result.end = std::max(run.result.end, run.result.requests.back().end);
  }
  run.metrics = measure(run.result, run.workload, {.goodput = settings.goodput});
  return Json::parse(result_json(settings, run).dump());
}

BOOST_AUTO_TEST_CASE(every_figure_is_vllms) {
  const Json file = read_json(test::source_path("tests/data/expected/metrics.json"), 1 << 20);
  int compared = 0;
  for (const Json& recorded : file["cases"]) {
    const Json ours = result_file_of(recorded, file["percentiles"]);
    for (const auto& item : recorded["expected"].items()) {
      const Json& theirs = item.value();
      const Json mine = ours.value(item.key(), Json("absent"));
      const bool close = mine.is_number() && theirs.is_number() &&
                         std::abs(mine.get<double>() - theirs.get<double>()) <= 1e-12 * theirs.get<double>();
      BOOST_TEST((close || mine == theirs), item.key() << " is " << mine.dump() << ", and in vLLM " << theirs.dump());
      ++compared;
    }
  }
  BOOST_TEST(compared == 5 * 37);
}

BOOST_AUTO_TEST_SUITE_END()
