// `servelab calibrate` and `--replay-steps`, as a user runs them, on the tiny trained model.
#include <serve/sim/calibration.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

using namespace serve;
using test::contains;
using test::refused;
using test::succeeded;

BOOST_AUTO_TEST_SUITE(calibrate_command)

/// A folder to run in, where the model is called `tiny`.
struct Desk : test::ScratchFolder {
  Desk() { std::filesystem::create_directory_symlink(test::source_path("tests/data/tiny-qwen3.5"), path() / "tiny"); }

  test::ProgramRun run(const std::string& words) const {
    return test::run_servelab(detail::split(words, ' '), {.folder = path()});
  }
  std::string read(const std::string& name) const { return detail::read_text(path() / name, 1 << 24); }
  DeviceProfile profile(const std::string& name) const { return load_profile(path() / name); }

  /// Arrivals, chunks and preemptions all shape its batches.
  const std::string bench =
      "bench --model tiny --quant int8 --num-prompts 24 --input-len 60 --output-len 30 --range-ratio 0.5 "
      "--request-rate 2000 --max-num-batched-tokens 48 --num-blocks 40";
};

BOOST_FIXTURE_TEST_CASE(a_probe_gives_a_calibrated_profile_that_sim_runs_on, Desk) {
  const test::ProgramRun probed = run("calibrate --model tiny --threads 1 --seconds 0.2 --out mine.toml");
  BOOST_REQUIRE(succeeded(probed));
  BOOST_TEST(contains(probed.output, "held out"));
  BOOST_TEST(profile("mine.toml").calibrated);
  BOOST_TEST(contains(profile("mine.toml").description, "1 threads, probed with tiny in bf16"));

  const test::ProgramRun simulated = run(bench + " --backend sim --device mine.toml --result-filename -");
  BOOST_REQUIRE(succeeded(simulated));
  BOOST_TEST(detail::parse_json(simulated.output, "result")["provenance"]["caveats"].dump() ==
             R"(["simulated on mine"])");
}

BOOST_FIXTURE_TEST_CASE(a_guessed_profile_is_marked_in_every_result, Desk) {
  for (const std::string name : {"cpu", "h100-imagined", "unit"}) {
    const auto result = run(bench + " --backend sim --result-filename - --timeline timeline --device " + name);
    BOOST_TEST_INFO_SCOPE(name);
    BOOST_TEST(contains(result.output, "uncalibrated"));
    BOOST_TEST(contains(result.errors, "uncalibrated"));
    BOOST_TEST(contains(read("timeline"), "uncalibrated"));
  }
}

BOOST_FIXTURE_TEST_CASE(step_logs_say_what_they_are_of, Desk) {
  BOOST_REQUIRE(succeeded(run(bench + " --threads 1 --step-log real")));
  BOOST_REQUIRE(succeeded(run("calibrate --step-log real --out real.toml --residuals steps.csv")));
  BOOST_TEST(std::ranges::count(read("steps.csv"), '\n') == 1 + std::ranges::count(read("real"), '\n'));
  BOOST_TEST(profile("real.toml").calibrated);
  BOOST_TEST(contains(profile("real.toml").description, "of tiny in int8"));

  BOOST_REQUIRE(succeeded(run(bench + " --quant bf16 --step-log other")));
  BOOST_TEST(refused(run("calibrate --step-log real other --out x"), "other: its steps are of bf16"));
  const std::string log = read("real");
  write("tail", log.substr(log.find('\n') + 1));
  BOOST_TEST(refused(run("calibrate --step-log tail --out x"), "give --model"));
  BOOST_TEST(succeeded(run("calibrate --step-log tail --model tiny --quant int8 --out x")));
}

BOOST_FIXTURE_TEST_CASE(simulated_steps_calibrate_nothing, Desk) {
  BOOST_REQUIRE(succeeded(run(bench + " --backend sim --device h100 --step-log log")));
  BOOST_REQUIRE(succeeded(run("calibrate --step-log log --out fitted.toml")));
  BOOST_TEST(!profile("fitted.toml").calibrated);
  write("tail", read("log").substr(read("log").find('\n') + 1));
  BOOST_REQUIRE(succeeded(run("calibrate --step-log tail --model tiny --quant int8 --out tail.toml")));
  BOOST_TEST(!profile("tail.toml").calibrated);
  BOOST_TEST(refused(run("calibrate --backend sim --out x"), "no times of its own"));
}

BOOST_FIXTURE_TEST_CASE(a_failure_leaves_the_old_profile, Desk) {
  write("mine.toml", "precious");
  write("log", "{");
  BOOST_TEST(refused(run("calibrate --step-log log --out mine.toml"), "log:1"));
  BOOST_TEST(refused(run("calibrate --device unit --out mine.toml"), "nothing to fit"));
  BOOST_TEST(refused(run("calibrate --step-log ./mine.toml --out mine.toml"), "would overwrite"));
  BOOST_TEST(refused(run("calibrate --model tiny"), "--out is required"));
  BOOST_TEST(read("mine.toml") == "precious");
}

BOOST_FIXTURE_TEST_CASE(a_replayed_log_gives_the_real_runs_metrics, Desk) {
  const test::ProgramRun real = run(bench + " --threads 1 --step-log log --result-filename -");
  const test::ProgramRun replayed = run(bench + " --threads 1 --backend sim --replay-steps log --result-filename -");
  BOOST_REQUIRE(succeeded(real));
  BOOST_REQUIRE(succeeded(replayed));
  const detail::Json expected = detail::parse_json(real.output, "real");
  const detail::Json actual = detail::parse_json(replayed.output, "replayed");
  BOOST_TEST(expected.at("preemptions") > 0);
  for (const char* key : {"duration", "preemptions", "mean_ttft_ms", "p99_itl_ms", "peak_running"}) {
    BOOST_TEST(actual.at(key) == expected.at(key));
  }
  BOOST_TEST(contains(replayed.errors, "with the step times of log"));

  BOOST_TEST(refused(run(bench + " --backend sim --replay-steps log --max-num-seqs 1"), "but the step to replay had"));
  BOOST_TEST(refused(run(bench + " --replay-steps log"), "only on the sim back end"));
}

BOOST_FIXTURE_TEST_CASE(sim_needs_only_a_models_config, Desk) {
  const std::string commit(40, 'c');
  const std::string config = read("tiny/config.json");
  write("folder/config.json", config);
  write("hub/models--org--small/refs/main", commit);
  write("hub/models--org--small/snapshots/" + commit + "/config.json", config);
  const test::RunOptions offline{.environment = {{"HF_HUB_CACHE", path() / "hub"}, {"HF_HUB_OFFLINE", "1"}},
                                 .folder = path()};
  for (const std::string model : {"folder", "org/small"}) {
    std::vector<std::string> words = detail::split(bench + " --model " + model, ' ');
    BOOST_TEST(test::run_servelab(words, offline).status != 0);
    words.emplace_back("--backend=sim");
    BOOST_TEST(succeeded(test::run_servelab(words, offline)));
  }
}

BOOST_AUTO_TEST_SUITE_END()
