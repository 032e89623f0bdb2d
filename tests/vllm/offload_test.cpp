// `vllm-offload` against what vLLM 0.36's connector stored and loaded, as tests/oracles/vllm_offload.py recorded it.

#include <fstream>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "src/support/words.hpp"
#include "tests/support/program.hpp"

BOOST_AUTO_TEST_SUITE(offload)

using namespace serve::test;
using Json = nlohmann::json;

constexpr std::int64_t bytes_a_token = std::int64_t{28} * 2 * 4 * 128 * 2;  // Of Qwen2.5-7B.

/// The case with our figures in place of vLLM's.
Json replayed(Json recorded) {
  std::string trace;
  for (Json& request : recorded["requests"]) {
    const Json row{{"timestamp", 1000 * request["arrival_step"].get<int>()},
                   {"input_length", request["input_length"]},
                   {"output_length", request["output_length"]},
                   {"hash_ids", request["hash_ids"]}};
    trace += row.dump() + "\n";
    request["stored"] = request["loaded"] = 0;
  }
  std::string command = fmt::format(
      "bench --backend=sim --device=unit --trace=- --step-log=- --no-skip-idle-start --no-test-bottleneck "
      "--model=qwen2.5-7b --pool-layout=vllm-0.36 --scheduler=vllm-0.36 --max-tokens=exact --cache=lru+vllm-offload "
      "--set=prompt-only={} --host-memory={}",
      recorded["options"]["offload_prompt_only"].dump(),
      bytes_a_token * recorded["host_blocks"].get<int>() * recorded["block_size"].get<int>());
  for (const char* key : {"num_blocks", "block_size", "max_num_seqs", "max_num_batched_tokens", "max_model_len"}) {
    command += fmt::format(" --{}={}", serve::detail::replace_all(key, "_", "-"), recorded[key].dump());
  }
  const ProgramRun run = run_servelab(serve::detail::split(command, ' '), {.input = trace});
  BOOST_TEST_REQUIRE(succeeded(run));
  std::istringstream log(run.output);
  for (std::string line; std::getline(log, line);) {
    for (const Json& copy : Json::parse(line).value("copies", Json::array())) {
      Json& tokens = recorded["requests"][copy["request"].get<int>()][copy["purpose"] == "load" ? "loaded" : "stored"];
      tokens = tokens.get<int>() + copy["tokens"].get<int>();
    }
  }
  return recorded;
}

BOOST_AUTO_TEST_CASE(each_request_stores_and_loads_as_many_tokens) {
  std::ifstream file(source_path("tests/data/vllm/offload.jsonl"));
  std::set<int> differing;
  int seed = 0;
  for (std::string line; std::getline(file, line); ++seed) {
    if (const Json recorded = Json::parse(line); replayed(recorded) != recorded) differing.insert(seed);
  }
  BOOST_TEST(seed == 24);
  // tests/README.md says where the two part.
  BOOST_TEST(differing == (std::set{1, 4, 22}), boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()
