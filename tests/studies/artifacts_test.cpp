// `servelab reproduce` and `servelab compare`.
#include <fmt/format.h>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(artifacts)

using namespace serve::test;
using serve::detail::Json;
using Words = std::vector<std::string>;

struct Results : StudyFolder {
  std::string made(const std::string& name, Words command) const {
    command.insert(command.end(), {"--result-filename", path() / name});
    BOOST_REQUIRE(succeeded(run_servelab(command)));
    return path() / name;
  }

  std::string edited(const std::string& file, const std::string& pointer, const Json& value) const {
    Json result = serve::detail::read_json(file, 1 << 30);
    result[Json::json_pointer(pointer)] = value;
    return write("edited.json", result.dump());
  }

  const std::string tiny = source_path("tests/data/tiny-qwen3.5");
};

BOOST_FIXTURE_TEST_CASE(a_simulated_result_comes_back_whole_and_any_changed_figure_is_found, Results) {
  const std::string file = made(
      "a.json", {"bench", "--backend=sim", "--num-prompts=30", "--request-rate=7", "--scheduler=sjf", "--seed=3",
                 "--set=sjf.noise=2", "--length-hints=0.5", "--output-spread=1", "--output-len=20", "--max-num-seqs=2",
                 "--tenants=2", "--slo-tier=ttft-ms=900", "--goodput", "tpot:40", "--save-detailed"});
  const ProgramRun again = run_servelab({"reproduce", file});
  BOOST_TEST(succeeded(again));
  BOOST_TEST(again.output.starts_with("It matches"));
  for (const std::string pointer : {"/p99_ttft_ms", "/by/tenant/tenant-1/completed", "/ttfts/29"}) {
    const ProgramRun run = run_servelab({"reproduce", edited(file, pointer, 1234)});
    BOOST_TEST(run.status == 1);
    BOOST_TEST(contains(run.output, pointer.substr(pointer.rfind('/') + 1) + ": was 1234"));
  }
  const ProgramRun rebuilt = run_servelab({"reproduce", edited(file, "/provenance/program_sha256", "0")});
  BOOST_TEST(succeeded(rebuilt));
  BOOST_TEST(contains(rebuilt.output, "provenance.program_sha256: was \"0\""));
}

BOOST_FIXTURE_TEST_CASE(a_studys_run_comes_back_from_a_trace_that_has_moved, Results) {
  write("t.csv", "timestamp,input_length,output_length\n0,10,3\n50,20,4\n");
  BOOST_REQUIRE(succeeded(study("[settings]\ntrace = 't.csv'\nvllm-v1.chunk = 8\n")));
  const std::string file = out() / "runs" / (cells("run").at(0) + ".json");
  std::filesystem::rename(path() / "t.csv", path() / "moved.csv");
  BOOST_TEST(refused(run_servelab({"reproduce", file}), "t.csv"));
  BOOST_TEST(succeeded(run_servelab({"reproduce", file, "--with", "trace=" + (path() / "moved.csv").string()})));
}

BOOST_FIXTURE_TEST_CASE(a_real_run_has_to_give_the_same_text_and_its_times_count_only_on_the_same_machine, Results) {
  const std::string file =
      made("a.json", {"bench", "--model", tiny, "--num-prompts=2", "--input-len=8", "--output-len=4", "--threads=1"});
  BOOST_TEST(succeeded(run_servelab({"reproduce", file, "--tolerance=1e6"})));
  BOOST_TEST(run_servelab({"reproduce", edited(file, "/output_digest", "0"), "--tolerance=1e6"}).status == 1);
  const std::string impossible = edited(file, "/output_throughput", 1e15);
  BOOST_TEST(contains(run_servelab({"reproduce", impossible}).output, "output_throughput: was"));
  const ProgramRun elsewhere = run_servelab({"reproduce", edited(impossible, "/provenance/processor", "Z80")});
  BOOST_TEST(succeeded(elsewhere));
  BOOST_TEST(contains(elsewhere.output, "times are not compared"));
}

BOOST_FIXTURE_TEST_CASE(a_measurement_of_quality_comes_back, Results) {
  const std::string file = made("a.json", {"eval", "--model", tiny, "--quant=int4", "--text=sampled", "--windows=2",
                                           "--window=16", "--threads=1"});
  BOOST_TEST(succeeded(run_servelab({"reproduce", file})));
  BOOST_TEST(run_servelab({"reproduce", edited(file, "/kl", 7)}).status == 1);
  BOOST_TEST(contains(run_servelab({"compare", file, file}).output, "quality.kl"));
  BOOST_TEST(refused(run_servelab({"reproduce", edited(file, "/format_version", 2)}), "only version 1"));
  BOOST_TEST(refused(run_servelab({"reproduce", file, "--result-filename", file}), "a file of its own"));
}

BOOST_FIXTURE_TEST_CASE(results_stand_side_by_side_with_ratios_to_the_first, Results) {
  const Words one_request{"bench", "--backend=sim", "--device=unit", "--num-prompts=1", "--input-len=4"};
  const auto lasting = [&](int steps) {
    Words command = one_request;
    command.push_back(fmt::format("--output-len={}", steps));
    return made(fmt::format("{}.json", steps), command);
  };
  const ProgramRun run = run_servelab({"compare", lasting(2), lasting(6), "--metrics", "duration,steps"});
  BOOST_TEST(run.output.ends_with("\n          [1]        [2]\nduration    2  6 (3.00x)\nsteps       2  6 (3.00x)\n"));
  BOOST_TEST(contains(run.output, "simulated on unit"));
  BOOST_TEST(contains(run.errors, "total_output_tokens is 6 and not 2"));
  BOOST_TEST(refused(run_servelab({"compare", lasting(2), "--metrics", "duraton"}), "did you mean 'duration'"));
  BOOST_TEST(refused(run_servelab({"compare", edited(lasting(2), "/format_version", 2)}), "only version 1"));
}

BOOST_FIXTURE_TEST_CASE(vllms_own_files_are_read_as_it_writes_them, Results) {
  // Two runs, by --append-result, of which the second has Python's Infinity for its burstiness.
  const std::string file = source_path("tests/data/vllm/bench_serve.json");
  const std::string text = serve::detail::read_text(file, 1 << 20);
  BOOST_REQUIRE(contains(text, "Infinity"));
  const double first = Json::parse(text.substr(0, text.find('\n'))).at("output_throughput");
  const ProgramRun run = run_servelab({"compare", file, "--csv", "--metrics", "output-throughput", "burstiness"});
  BOOST_TEST(contains(run.output, fmt::format("#1\",measured by a client,{},1\n", first)));
  BOOST_TEST(run.output.ends_with(",inf\n"));
  BOOST_TEST(refused(run_servelab({"reproduce", write("one.json", text.substr(0, text.find('\n')))}), "no provenance"));

  const std::string odd =
      write("odd.json", "\xEF\xBB\xBF{\r\n\"label\": \"=NaN }\\\"\", \"output_throughput\": NaN}\r\n");
  BOOST_TEST(run_servelab({"compare", odd, "--csv", "--metrics", "label"}).output.ends_with(",\"'=NaN }\"\"\"\n"));
  for (const char* wrong : {"", "[]", "{}", "{\"output_throughput\": 1", "{\"provenance\": 3}"}) {
    BOOST_TEST(refused(run_servelab({"compare", write("wrong.json", wrong)}), "wrong.json"));
  }
}

BOOST_AUTO_TEST_SUITE_END()
