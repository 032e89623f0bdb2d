// Hardware, runtimes and parallelism, as a user asks for them.
#include <fmt/format.h>

#include <serve/model/model.hpp>
#include <serve/sim/profile.hpp>

#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

using namespace serve;
using detail::Json;
using test::contains;
using test::refused;

BOOST_AUTO_TEST_SUITE(deployments)

test::ProgramRun bench(const std::string& flags) {
  return test::run_servelab(detail::split(
      "bench --backend sim --num-prompts 8 --input-len 300 --output-len 8 --result-filename - " + flags, ' '));
}

Json result_of(const std::string& flags) {
  const test::ProgramRun run = bench(flags);
  BOOST_TEST_REQUIRE(test::succeeded(run));
  return Json::parse(run.output);
}

BOOST_AUTO_TEST_CASE(every_gpu_runs_under_every_runtime) {
  for (const std::string gpu : {"a100", "h100", "h200", "b200", "l40s", "rtx4090", "rtxpro6000"}) {
    for (const std::string& runtime : runtime_names()) {
      BOOST_TEST_INFO_SCOPE(gpu << " " << runtime);
      const std::string model = "--model qwen3.5-35b-a3b --quantization fp8 --tensor-parallel-size 4 --device " + gpu;
      const Json paired = result_of(fmt::format("{}-{}", model, runtime));
      BOOST_TEST(paired.at("completed") == 8);
      BOOST_TEST(paired.at("duration") == result_of(fmt::format("{} --runtime {}", model, runtime)).at("duration"));
    }
  }
}

BOOST_AUTO_TEST_CASE(every_built_in_model_runs_on_a_node) {
  for (const std::string& model : built_in_models()) {
    if (!open_model_shape(model).shape.has_experts() && !model.ends_with("70b") && model != "mistral-7b") continue;
    BOOST_TEST(result_of("--device b200-vllm --tensor-parallel-size 8 --model " + model).at("completed") == 8, model);
  }
}

/// The defaults are those of vLLM's `get_batch_defaults`.
BOOST_AUTO_TEST_CASE(a_runtime_brings_its_limits) {
  for (const auto& [flags, sequences, tokens] : {std::tuple{"h100-vllm", 1024, 8192},
                                                 {"a100-vllm", 256, 2048},
                                                 {"h100", 256, 2048},
                                                 {"h100-vllm --max-num-seqs 7", 7, 8192}}) {
    const Json limits = result_of(std::string("--model qwen3-8b --device ") + flags).at("provenance").at("limits");
    BOOST_TEST(limits.at("max_num_seqs") == sequences);
    BOOST_TEST(limits.at("max_num_batched_tokens") == tokens);
  }
}

BOOST_AUTO_TEST_CASE(a_result_says_how_far_to_trust_it) {
  const auto accuracy = [](const std::string& flags) {
    return result_of(flags).at("provenance").at("accuracy").dump();
  };
  BOOST_TEST(contains(accuracy("--model qwen3-8b --device h100-vllm"), "dense models on h100"));
  BOOST_TEST(contains(accuracy("--model gpt-oss-20b --device h100-vllm"), "mixtures of experts on h100"));
  BOOST_TEST(contains(accuracy("--model qwen3-8b --device l40s-vllm"), "not validated on this GPU"));
  BOOST_TEST(contains(accuracy("--model qwen3-8b --device h100"), "unknown"));
  BOOST_TEST(contains(accuracy("--model qwen3-8b --tensor-parallel-size 4"), "not validated on 4 GPUs"));
  BOOST_TEST(!contains(accuracy("--model qwen3-8b --tensor-parallel-size 4 --device h100-vllm"), "not validated"));
}

BOOST_AUTO_TEST_CASE(a_draft_that_is_always_right_speeds_a_mixture_up) {
  for (const std::string& runtime : runtime_names()) {
    const std::string alone =
        "--model deepseek-r1 --tensor-parallel-size 8 --max-concurrency 1 --output-len 65 --device h200-" + runtime;
    const double plain = result_of(alone).at("mean_tpot_ms");
    const double drafted = result_of(alone + " --drafter ngram --acceptance 1 --draft-tokens 1").at("mean_tpot_ms");
    BOOST_TEST(drafted < 0.7 * plain, runtime);
  }
}

BOOST_AUTO_TEST_CASE(what_cannot_be_run_is_refused_by_name) {
  BOOST_TEST(refused(bench("--model llama-3.1-70b --device a100-vllm --gpu-memory-utilization 0.7"),
                     "--tensor-parallel-size 4"));
  BOOST_TEST(refused(bench("--model llama-3.1-70b --device h100 --tensor-parallel-size 5"), "does not divide"));
  BOOST_TEST(refused(bench("--model llama-3.1-70b --device h100 --tensor-parallel-size 16"), "one node"));
  BOOST_TEST(refused(bench("--pipeline-parallel-size 2"), "--pipeline-parallel-size"));
  BOOST_TEST(refused(bench("--data-parallel-size 2"), "--data-parallel-size"));
  BOOST_TEST(refused(bench("--device h100 --enable-expert-parallel"), "this model is dense"));
  BOOST_TEST(refused(bench("--device h100 --max-cudagraph-capture-size 64"), "captures no step"));
  BOOST_TEST(refused(bench("--backend cpu --model qwen3-30b-a3b"), "experts"));
  BOOST_TEST(refused(bench("--backend cpu --model mistral-7b"), "sliding"));
  BOOST_TEST(refused(bench("--backend cpu --model qwen3.5-0.8b --tensor-parallel-size 2"), "sim"));
}

BOOST_AUTO_TEST_SUITE_END()
