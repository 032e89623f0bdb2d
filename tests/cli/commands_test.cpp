// What every command keeps to: results on standard output, the rest on standard error, and the exit statuses.
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_FIXTURE_TEST_SUITE(commands, ScratchFolder)

ProgramRun small_bench(const Words& flags) {
  const Words start = {"bench", "--model", tiny_folder(), "--threads", "1"};
  return run_servelab(joined(joined(start, {"--input-len", "20", "--output-len", "5", "--num-prompts", "3"}), flags));
}

BOOST_AUTO_TEST_CASE(help_and_the_version_are_results) {
  const ProgramRun usage = run_servelab({"--help"});
  BOOST_TEST(succeeded(usage));
  for (const std::string command : {"bench", "generate", "score", "tokenize", "list"}) {
    BOOST_TEST(contains(usage.output, "  " + command + " "));
    const ProgramRun help = run_servelab({command, "--help"});
    BOOST_TEST(succeeded(help));
    BOOST_TEST(contains(help.output, "Usage: servelab " + command));
    BOOST_TEST(help.errors.empty());
  }
  BOOST_TEST(run_servelab({"--version"}).output.starts_with("ServeLab "));
}

BOOST_AUTO_TEST_CASE(list_has_every_policy_and_profile_of_the_checkout) {
  const ProgramRun run = run_servelab({"list"});
  BOOST_TEST(succeeded(run));
  BOOST_TEST(run.errors.empty());
  for (const char* folder : {"policies/scheduler", "policies/cache", "policies/quant", "policies/drafter",
                             "policies/router", "policies/autoscaler", "profiles", "profiles/runtimes"}) {
    for (const auto& entry : std::filesystem::directory_iterator(source_path(folder))) {
      const std::filesystem::path& file = entry.path();
      if (file.extension() != ".hpp" && file.extension() != ".toml") continue;
      std::string name = file.stem();
      std::ranges::replace(name, '_', '-');
      if (name.starts_with("vllm-0-")) name[6] = '.';
      BOOST_TEST(contains(run.output, "\n  " + name + " "));
    }
  }
  BOOST_TEST(contains(run.output, "--set static-batch.reserve="));
  BOOST_TEST(contains(run.output, "qwen3.5-4b"));
}

/// The tiny model has 6 layers, 2 of them with attention, and the sizes of its config.json.
BOOST_AUTO_TEST_CASE(a_profile_counts_the_work_of_each_family_and_shares_out_all_the_time) {
  const ProgramRun run = small_bench({"--profile", "--cache", "none", "--result-filename", "-"});
  BOOST_TEST_REQUIRE(succeeded(run));
  BOOST_TEST(contains(run.errors, "% of bandwidth"));
  const detail::Json families = detail::Json::parse(run.output).at("profile").at("families");
  constexpr int steps = 5;
  constexpr int length = 20 + steps - 1;
  constexpr int mlp_weights = 6 * 3 * 128 * 288;
  BOOST_TEST(families["mlp"]["operations"] == 2 * mlp_weights * 3 * length);
  BOOST_TEST(families["mlp"]["bytes"] == 2 * mlp_weights * steps);
  BOOST_TEST(families["head"]["operations"] == 2 * 768 * 128 * 3 * steps);
  BOOST_TEST(families["attention"]["operations"] == 4 * 2 * 4 * 64 * 3 * length * (length + 1) / 2);
  const auto recurrence =
      static_cast<std::int64_t>(work_of(open_model(source_path("tests/data/tiny-qwen3.5")).shape).per_update);
  constexpr int gate_weights = 4 * 128 * 4 * 32;
  BOOST_TEST(families["delta_net"]["operations"] == (2 * gate_weights + recurrence) * 3 * length);
  for (const char* family : {"projections", "mlp", "head", "attention", "delta_net", "rows", "sampling", "engine"}) {
    BOOST_TEST(families.at(family).at("seconds") > 0, family);
  }
  BOOST_TEST(refused(run_servelab({"bench", "--profile", "--backend", "sim"}), "not of the back end 'sim'"));
}

BOOST_AUTO_TEST_CASE(bench_prints_a_table_unless_the_result_takes_its_place) {
  const ProgramRun plain = small_bench({});
  BOOST_TEST(succeeded(plain));
  BOOST_TEST(contains(plain.output, "TTFT"));

  const ProgramRun piped = small_bench({"--result-filename", "-"});
  BOOST_TEST(succeeded(piped));
  BOOST_TEST(contains(piped.errors, "TTFT"));
  const detail::Json result = detail::Json::parse(piped.output);
  BOOST_TEST(result.at("completed").get<int>() == 3);
  BOOST_TEST(result.at("total_input_tokens").get<int>() == 60);
  BOOST_TEST(result.at("total_output_tokens").get<int>() == 15);
  for (const char* key : {"mean_ttft_ms", "median_tpot_ms", "p99_itl_ms", "std_e2el_ms", "preemptions",
                          "recomputed_tokens", "prefix_hit_tokens", "peak_running", "output_digest", "provenance"}) {
    BOOST_TEST(result.contains(key), key);
  }
}

BOOST_AUTO_TEST_CASE(no_output_replaces_an_input_or_another_output_however_it_is_spelled) {
  const std::string trace = "timestamp,input_length,output_length\n0,10,3\n";
  write("trace.csv", trace);
  const auto bench = [&](const Words& flags) {
    return run_servelab(joined({"bench", "--backend=sim", "--trace=trace.csv"}, flags), {.folder = path()});
  };
  BOOST_TEST(refused(bench({"--step-log=./trace.csv"}), "named for two files"));
  BOOST_TEST(file_text(path() / "trace.csv") == trace);
  BOOST_TEST(refused(bench({"--step-log=new", "--timeline=./new"}), "named for two files"));
  BOOST_TEST(refused(bench({"--step-log=-", "--timeline=-"}), "named for two files"));
  BOOST_TEST(succeeded(bench({"--step-log=/dev/null", "--timeline=/dev/null"})));
}

BOOST_AUTO_TEST_CASE(a_refused_request_fails_alone) {
  const ProgramRun run = run_servelab(
      {"bench", "--model", tiny_folder(), "--trace", "-", "--max-model-len", "20", "--result-filename", "-"},
      {"timestamp,input_length,output_length\n0,20,3\n0,10,3\n"});
  BOOST_TEST(succeeded(run));
  BOOST_TEST(contains(run.errors, "Request 0 was refused"));
  const detail::Json result = detail::Json::parse(run.output);
  BOOST_TEST((result.at("failed") == 1 && result.at("completed") == 1));
}

BOOST_AUTO_TEST_CASE(an_unknown_name_comes_with_the_nearest) {
  BOOST_TEST(refused(run_servelab({}), "no command was given"));
  BOOST_TEST(refused(run_servelab({"genrate"}), "unknown command 'genrate'; did you mean 'generate'?"));
  const auto check = [](const Words& flags, std::string_view part) {
    const Words tiny = joined({"--model", tiny_folder()}, flags);
    BOOST_TEST(refused(run_servelab(joined({"bench"}, tiny)), part));
    BOOST_TEST(refused(run_servelab(joined({"generate", "--prompt", "Once"}, tiny)), part));
    BOOST_TEST(refused(run_servelab(joined({"score", "--input", "-"}, tiny), {R"({"prompt":[1]})"}), part));
  };
  check({"--max-num-seq", "4"}, "unknown flag '--max-num-seq'; did you mean '--max-num-seqs'?");
  check({"--scheduler", "vlm-v1"}, "unknown scheduler 'vlm-v1'; did you mean 'vllm-v1'?");
  check({"--cache", "lru+noone"}, "unknown cache 'noone'; did you mean 'none'?");
  check({"--quant", "int4x"}, "unknown quant 'int4x'; did you mean 'int4'?");
  check({"--scheduler", "static-batch", "--set", "static-batch.reserv=model"}, "did you mean 'static-batch.reserve'?");
  check({"--scheduler", "static-batch", "--set", "static-batch.reserve=modle"}, "did you mean 'model'?");
  check({"--backend", "cup"}, "did you mean 'cpu'?");
  check({"--instruction-set", "portible"}, "did you mean 'portable'?");
  check({"--model", "qwen35-4b"}, "unknown model 'qwen35-4b'; did you mean 'qwen3.5-4b'?");
}

// The cause depends on the build and the machine: no toolkit, no driver, or as here no visible GPU.
BOOST_AUTO_TEST_CASE(cuda_without_a_gpu_says_so_in_one_line) {
  for (const Words& command : {Words{"bench"}, {"generate", "--prompt", "Once"}, {"calibrate", "--out", "-"}}) {
    const Words flags = {"--model", tiny_folder(), "--backend", "cuda"};
    BOOST_TEST(
        refused(run_servelab(joined(command, flags), {.environment = {{"CUDA_VISIBLE_DEVICES", "-1"}}}), "'cuda'"));
  }
}

BOOST_AUTO_TEST_CASE(a_model_that_cannot_be_fetched_is_a_failed_run) {
  const ProgramRun run = run_servelab({"generate", "--model", "org/absent", "--prompt", "Once"},
                                      {.environment = {{"HF_HUB_CACHE", path()}, {"HF_HUB_OFFLINE", "1"}}});
  BOOST_TEST(run.status == 1);
  BOOST_TEST(run.output.empty());
  BOOST_TEST(contains(run.errors, "HF_HUB_OFFLINE"));
}

BOOST_AUTO_TEST_CASE(a_full_disk_under_standard_output_is_a_failed_run) {
  const auto check = [](const Words& arguments, const std::string& input) {
    const Words shell = {"sh", "-c", R"(exec "$@" > /dev/full)", "sh", servelab_path()};
    const ProgramRun run = run_program(joined(shell, arguments), {input});
    BOOST_TEST(run.status == 1);
    BOOST_TEST(contains(run.errors, "cannot write"));
  };
  check({"list"}, "");
  check({"generate", "--model", tiny_folder(), "--prompt", "Once"}, "");
  check({"score", "--model", tiny_folder(), "--input", "-", "--top", "768"}, R"({"prompt":[1]})");
  check({"tokenize", "--model", tiny_folder(), "--input", "-"}, R"({"text":"Once"})");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
