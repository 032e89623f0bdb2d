// Commands that were pasted from vLLM 0.36.
#include "src/support/words.hpp"
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_FIXTURE_TEST_SUITE(vllm_flags, ScratchFolder)

ProgramRun pasted(const std::string& flags) {
  return run_servelab(detail::split("bench --backend sim --device h100 --num-prompts 4 " + flags, ' '));
}

detail::Json pasted_result(const std::string& flags) {
  const ProgramRun run = pasted(flags + " --result-filename -");
  BOOST_TEST_REQUIRE(succeeded(run));
  return detail::Json::parse(run.output);
}

BOOST_AUTO_TEST_CASE(those_with_a_meaning_here_set_ours) {
  const detail::Json made = pasted_result(
      "--no-enable-prefix-caching --kv-cache-dtype fp8 --quant int8 --ignore-eos "
      "--scheduling-policy priority --dataset-name random --tensor-parallel-size 1")["provenance"];
  BOOST_TEST((made["cache"] == "none" && made["quant"] == "int8+kv-fp8" && made["scheduler"] == "vllm-v1-priority"));

  // The profile h100 has 90% of 79 GiB.
  const auto pool = [](const std::string& share) {
    return pasted_result("--gpu-memory-utilization " + share)["provenance"]["limits"]["cache_memory"].get<double>() /
           0x1p30;
  };
  BOOST_TEST(pool("0.9") - pool("0.5") == 0.4 * 79.2, boost::test_tools::tolerance(1e-3));
}

// vllm/utils/argparse_utils.py, human_readable_int
BOOST_AUTO_TEST_CASE(a_small_suffix_is_decimal_and_a_capital_binary) {
  const detail::Json limits =
      pasted_result("-tp 1 --max-model-len 25.6k --max-num-batched-tokens 8K")["provenance"]["limits"];
  BOOST_TEST((limits["max_model_len"] == 25'600 && limits["max_num_batched_tokens"] == 8192));
  const auto pool = [](const std::string& flag) { return pasted_result(flag)["provenance"]["limits"]["cache_memory"]; };
  BOOST_TEST(pool("--kv-cache-memory-bytes 40g") == pool("--cache-memory 40000000000"));
  BOOST_TEST(pool("--kv-cache-memory-bytes 40G") == pool("--cache-memory 40GiB"));
}

BOOST_AUTO_TEST_CASE(results_of_one_second_do_not_replace_each_other) {
  for (int run = 0; run < 4; ++run) {
    BOOST_TEST_REQUIRE(succeeded(pasted("--save-result --result-dir " + (path() / "all").string())));
  }
  BOOST_TEST(std::distance(std::filesystem::directory_iterator(path() / "all"), {}) == 4);
}

BOOST_AUTO_TEST_CASE(a_value_that_looks_like_a_flag_stays_as_it_is) {
  BOOST_TEST(pasted_result("--label -q")["label"] == "-q");
}

BOOST_AUTO_TEST_CASE(a_small_share_of_memory_can_be_tested_as_a_bottleneck) {
  const detail::Json result = pasted_result(
      "--model llama-3.1-8b --gpu-memory-utilization 0.25 --num-prompts 100 --input-len 500 --output-len 2000");
  BOOST_TEST(contains(result["bottleneck"].get<std::string>(), "The bottleneck is cache memory"));
}

BOOST_AUTO_TEST_CASE(a_saved_result_has_vllms_name) {
  BOOST_TEST_REQUIRE(
      succeeded(pasted("--request-rate 2 --save-result --label mine --result-dir " + (path() / "all").string())));
  const std::string name = std::filesystem::directory_iterator(path() / "all")->path().filename();
  BOOST_TEST(name.starts_with("mine-2.0qps-qwen3.5-4b-2"), name);
}

BOOST_AUTO_TEST_CASE(latencies_and_queue_times_are_as_its_client_has_them) {
  // A step takes a second, and one request is in flight at a time.
  const detail::Json result =
      pasted_result("--device unit --input-len 1 --output-len 3 --max-concurrency 1 --save-detailed");
  BOOST_TEST(result["latencies"] == detail::Json({3, 3, 3, 3}));
  BOOST_TEST(result["queue_times"] == detail::Json({0, 3, 6, 9}));
  BOOST_TEST(result["mean_client_queue_time_ms"] == 4500);
}

BOOST_AUTO_TEST_CASE(the_others_are_refused_as_what_they_are) {
  BOOST_TEST(refused(pasted("--pipeline-parallel-size 2"), "parallelism is not supported"));
  BOOST_TEST(refused(pasted("-q gguf"), "unknown quantization 'gguf'"));
  BOOST_TEST(refused(pasted("--enable-lora"), "--enable-lora is a flag of `vllm serve`"));
  BOOST_TEST(refused(pasted("--base_url x"), "is a flag of `vllm bench serve`"));
  BOOST_TEST(refused(pasted("--backend openai-chat"), "a protocol of vLLM's client"));
  BOOST_TEST(refused(pasted("--dataset-name sonnet"), "is none of random, sharegpt"));
  BOOST_TEST(refused(pasted("--cache lru --no-enable-prefix-caching"), "not both"));
  BOOST_TEST(refused(pasted("--flux-capacitor"), "unknown flag '--flux-capacitor'; --help"));
}

BOOST_AUTO_TEST_CASE(generate_says_when_its_own_limit_cuts_a_text) {
  const Words generate{"generate", "--model", tiny_folder(), "--threads", "1", "--prompt", "The", "--ignore-eos"};
  BOOST_TEST(contains(run_servelab(generate).errors, "cut at 256 tokens, by --max-tokens"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
