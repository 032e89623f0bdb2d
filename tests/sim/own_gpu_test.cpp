// `servelab calibrate` on serving runs and operator tables, which are made here from constants that the fit has to
// find.
#include <fmt/format.h>

#include <serve/sim/profile.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

using namespace serve;
using boost::test_tools::tolerance;
using detail::Json;
using test::contains;
using test::refused;
using test::succeeded;

BOOST_AUTO_TEST_SUITE(own_gpu)

struct Lab : test::ScratchFolder {
  test::ProgramRun run(const std::string& words) const {
    return test::run_servelab(detail::split(words, ' '), {.folder = path()});
  }

  Json bench(const std::string& device, const std::string& load) const {
    const test::ProgramRun made = run(fmt::format(
        "bench --backend sim --model qwen3-8b --max-tokens exact --result-filename - --device {} {}", device, load));
    BOOST_TEST_REQUIRE(succeeded(made));
    return Json::parse(made.output);
  }

  /// Results with only the keys of vLLM's, from a GPU that is slower than an H100.
  std::string measure() const {
    DeviceProfile truth = load_profile("h100-vllm");
    truth.bandwidth.weights *= 0.75;
    truth.arithmetic.bf16 *= 0.7;
    write("truth.toml", to_toml(truth));
    std::string files;
    for (const int concurrency : {1, 4, 32}) {
      for (const int input : {128, 3000}) {
        const Json ours =
            bench("truth.toml", fmt::format("--input-len {} --output-len 40 --max-concurrency {} --num-prompts {}",
                                            input, concurrency, 3 * concurrency));
        Json theirs{{"num_prompts", 3 * concurrency}, {"max_concurrency", concurrency}, {"request_rate", "inf"}};
        for (const char* key : {"completed", "total_input_tokens", "total_output_tokens", "output_throughput",
                                "mean_ttft_ms", "mean_tpot_ms"}) {
          theirs[key] = ours.at(key);
        }
        files += " " + write(fmt::format("{}-{}.json", concurrency, input), theirs.dump()).filename().string();
      }
    }
    return files;
  }

  const std::string calibrate = "calibrate --device h100-vllm --model qwen3-8b --out mine.toml --runs";
};

BOOST_FIXTURE_TEST_CASE(serving_runs_give_a_profile_that_predicts_others, Lab) {
  const test::ProgramRun fit = run(calibrate + measure());
  BOOST_TEST_REQUIRE(succeeded(fit));
  BOOST_TEST(contains(fit.output, "held out"));
  const std::string unseen = "--input-len 1000 --output-len 100 --num-prompts 40 --max-concurrency 12";
  const double truth = bench("truth.toml", unseen).at("output_throughput");
  const Json mine = bench("mine.toml", unseen);
  BOOST_TEST(bench("h100-vllm", unseen).at("output_throughput").get<double>() > 1.2 * truth);
  BOOST_TEST(mine.at("output_throughput").get<double>() == truth, tolerance(0.04));
  BOOST_TEST(contains(mine.at("provenance").at("accuracy").dump(), "6 held-out runs"));
  BOOST_TEST(bench("mine.toml --runtime vllm", unseen).at("duration") == mine.at("duration"));
  BOOST_TEST(refused(run(calibrate + " 1-128.json 4-128.json 32-128.json 1-128.json"), "given twice"));
}

BOOST_FIXTURE_TEST_CASE(the_study_accuracy_takes_a_table_of_runs, Lab) {
  const double tpot = bench("h100-vllm", "--input-len 100 --output-len 9 --num-prompts 4").at("mean_tpot_ms");
  write("runs.csv",
        fmt::format("model,input-len,output-len,num-prompts,mean_tpot_ms\nqwen3-8b,100,9,4,{}\n", tpot / 1.25));
  const test::ProgramRun study = run("study accuracy --published runs.csv --with device=h100-vllm --out report");
  BOOST_TEST_REQUIRE(succeeded(study));
  BOOST_TEST(contains(study.output, "25.0% in TPOT"));
  BOOST_TEST(succeeded(run("study accuracy --out wall")));

  write("gpus.csv", "device,num-prompts,mean_tpot_ms\na100,1,9\nh100,1,6\nh200,1,5\nb200,1,4\n");
  BOOST_TEST(contains(run("study accuracy --published gpus.csv --out gpus").output, "(simulated on 4 profiles)"));
}

BOOST_FIXTURE_TEST_CASE(an_operator_table_gives_the_roofline_that_made_it, Lab) {
  std::string table = "dtype,n,k,m,latency_us\n";
  for (const double size : {2048, 4096, 8192, 16384}) {
    for (double rows = 1; rows <= 8192; rows *= 2) {
      const double time = 5e-6 + 2 * size * size * std::max(1 / 1500e9, rows / 400e12);
      table += fmt::format("bfloat16,{0},{0},{1},{2}\n", size, rows, 1e6 * time);
    }
  }
  write("tables/gemm.csv", table);
  BOOST_TEST_REQUIRE(succeeded(run("calibrate --device h100 --operators tables --gpu-memory 40GiB --out mine.toml")));
  const DeviceProfile mine = load_profile(path() / "mine.toml");
  BOOST_TEST(mine.bandwidth.weights == 1500e9, tolerance(0.03));
  BOOST_TEST(mine.arithmetic.bf16 == 400e12, tolerance(0.03));
  BOOST_TEST(mine.total_memory() == 40 * 0x1p30, tolerance(1e-6));

  write("tables/gemm.csv", table + "int3,4096,4096,1,9\n");
  BOOST_TEST(refused(run("calibrate --device h100 --operators tables --out x"), "gemm.csv:58: unknown dtype"));
}

BOOST_FIXTURE_TEST_CASE(the_suggested_runs_are_a_script, Lab) {
  const test::ProgramRun script = run("calibrate --suggest-runs --device l40s-vllm --model qwen3-8b");
  BOOST_TEST_REQUIRE(succeeded(script));
  BOOST_TEST(contains(script.output, "vllm bench serve"));
  BOOST_TEST(succeeded(test::run_program({"sh", "-n"}, {.input = script.output})));
}

BOOST_FIXTURE_TEST_CASE(runs_that_say_too_little_are_refused, Lab) {
  write("mine.toml", "precious");
  write("lost.json", R"({"num_prompts": 9, "completed": 8})");
  write("few.csv", "input-len,output-len,num-prompts,mean_tpot_ms\n100,10,4,7.5\n");
  write("odd.csv", "input-len,mean_tpot_ms\n100,-1\n");
  write("typo.csv", "concurrency,mean_tpot_ms\n8,7.5\n");
  BOOST_TEST(refused(run(calibrate + " typo.csv"), "did you mean 'max_concurrency'"));
  BOOST_TEST(refused(run(calibrate + " lost.json"), "only 8 of its 9 requests completed"));
  BOOST_TEST(refused(run(calibrate + " few.csv"), "--suggest-runs says which"));
  BOOST_TEST(refused(run(calibrate + " odd.csv"), "odd.csv:2: mean_tpot_ms must be above 0"));
  BOOST_TEST(refused(run("calibrate --device h100 --out mine.toml --runs few.csv"), "--runtime vllm"));
  BOOST_TEST(detail::read_text(path() / "mine.toml", 99) == "precious");
}

BOOST_AUTO_TEST_SUITE_END()
