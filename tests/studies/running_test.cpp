// Runs are made once, kept apart, and never stale.
#include <csignal>
#include <fstream>

#include <sys/wait.h>
#include <unistd.h>

#include <serve/study/catalogue.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "tests/studies/study_folder.hpp"
#include "tools/study/page/report.hpp"

BOOST_AUTO_TEST_SUITE(running)

using namespace serve::detail::studies;
using serve::test::contains;
using serve::test::refused;
using serve::test::succeeded;
using Folder = serve::test::StudyFolder;
constexpr boost::test_tools::per_element each;

/// A user's own scheduler. It notes each run that it begins, and misbehaves in those that the test names.
struct Wayward {
  static inline std::filesystem::path diary;
  static inline std::map<int, std::function<void()>> mischief;

  int id = 0;
  std::int64_t calls = 0;

  void declare(serve::Parameters& parameters) { parameters.add("id", id, "tells runs apart"); }
  void measure(serve::Measurements& measurements) const { measurements.series("calls", calls); }

  void schedule(serve::Step& step) {
    if (calls++ == 0) std::ofstream(diary, std::ios::app) << id;
    if (mischief.contains(id)) mischief.at(id)();
    step.continue_residents();
    for (const serve::Request& request : step.waiting()) {
      step.run(request);
    }
  }
};

struct WaywardStudy : Folder {
  WaywardStudy() {
    Wayward::diary = write("diary", "");
    Wayward::mischief.clear();
    policies.add_scheduler<Wayward>();
  }

  Runner::Counts run(int jobs = 1) const {
    const Manifest study =
        load_manifest(manifest(R"toml(finding = "{max(counters.wayward.calls)} calls, {max(last)} last"
[settings]
scheduler = "wayward"
num-prompts = 2
output-len = 5
[sweep]
wayward.id = [1, 2, 3, 4, 5]
[columns]
last = "max(value in series where name == 'wayward.calls')")toml"));
    const StudyOptions options{.out = out(), .jobs = jobs};
    const StudyResults results(run_study(study, policies, options));
    write_report(results, options);
    return results.counts;
  }

  std::string diary() const { return text("../diary"); }

  serve::Catalogue policies = serve::shipped_policies();
};

BOOST_AUTO_TEST_CASE(a_killed_study_resumes_without_losing_or_repeating_a_run) {
  const WaywardStudy study;
  const pid_t victim = fork();
  if (victim == 0) {
    Wayward::mischief[3] = [] {
      kill(getppid(), SIGKILL);
      pause();  // If the run outlived its study, it would hold the folder for ever.
    };
    study.run();
    _exit(0);
  }
  int status = 0;
  waitpid(victim, &status, 0);
  BOOST_REQUIRE(WIFSIGNALED(status));
  const std::filesystem::path half_written = study.write("out/runs/0123.json.1-0.tmp", "{");

  const Runner::Counts counts = study.run();
  BOOST_TEST((counts.reused == 2 && counts.made == 3));
  BOOST_TEST(study.diary() == "123345");
  BOOST_TEST(!exists(half_written));
  BOOST_TEST(contains(study.text("report.html"), "5 calls, 5 last"));

  const WaywardStudy undisturbed;
  undisturbed.run(4);
  BOOST_TEST(study.text("results.csv") == undisturbed.text("results.csv"));
}

BOOST_AUTO_TEST_CASE(a_crash_spoils_only_its_own_run_which_is_tried_again) {
  const WaywardStudy study;
  Wayward::mischief[1] = [] { std::abort(); };
  Wayward::mischief[2] = [] { throw std::runtime_error("my own <error>"); };
  Wayward::mischief[4] = [] { _exit(0); };
  BOOST_TEST(study.run(2).failed == 3);
  const std::vector<std::string> failures = study.cells("failure");
  BOOST_TEST(contains(failures.at(0), "ended by signal 6"));
  BOOST_TEST(failures.at(1) == "my own <error>");
  BOOST_TEST((failures.at(2).empty() && !failures.at(3).empty() && failures.at(4).empty()));
  BOOST_TEST(study.numbers("completed") == (std::vector{2, 2}), each);
  BOOST_TEST(contains(study.text("report.html"), "wayward.id 2: my own &lt;error&gt;"));

  Wayward::mischief.clear();
  const Runner::Counts counts = study.run();
  BOOST_TEST((counts.made == 3 && counts.reused == 2 && counts.failed == 0));
}

BOOST_AUTO_TEST_CASE(a_damaged_result_is_made_again) {
  const WaywardStudy study;
  study.run();
  const std::string file = "runs/" + study.cells("run").at(1) + ".json";
  study.write("out/" + file, study.text(file).substr(0, 500));
  BOOST_TEST(study.run().made == 1);
  BOOST_TEST(study.diary() == "123452");
}

BOOST_AUTO_TEST_CASE(a_run_is_what_bench_gives) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(folder.study("seeds = [9]\n[settings]\nnum-prompts = 30\nrequest-rate = 5\nquant = 'int4'")));
  const auto bench = serve::test::run_servelab({"bench", "--backend=sim", "--seed=9", "--num-prompts=30",
                                                "--request-rate=5", "--quant=int4", "--no-test-bottleneck",
                                                "--metric-percentiles=90,95,99", "--result-filename=-"});
  auto expected = serve::detail::parse_json(bench.output, "bench");
  auto ours = serve::detail::parse_json(folder.text("runs/" + folder.cells("run").at(0) + ".json"), "study");
  BOOST_TEST(folder.numbers("p99_ttft_ms").at(0) == expected.at("p99_ttft_ms").get<double>());
  for (const char* by_the_clock : {"date", "policy_us_per_step"}) {
    expected.erase(by_the_clock);
    ours.erase(by_the_clock);
  }
  BOOST_TEST((ours == expected));
}

BOOST_AUTO_TEST_CASE(a_run_is_made_again_when_anything_that_it_depends_on_changes) {
  const Folder folder;
  const std::string body = "[settings]\ntrace = 'load.csv'\ndevice = 'gpu.toml'\n[sweep]\nmax-num-seqs = [1, 2";
  const auto write_profile = [&](const std::string& step_ms) {
    folder.write("gpu.toml", "version = 1\n[engine]\nfixed_step_ms = " + step_ms + "\n[memory]\nusable_gib = 99\n");
  };
  write_profile("1000");
  folder.write("load.csv", "timestamp,input_length,output_length\n0,8,3\n");
  BOOST_TEST(contains(folder.study(body + "]").output, "2 runs made, 0 reused"));
  BOOST_TEST(contains(folder.study("title = 'New'\n" + body + ".0, 3]").output, "1 runs made, 2 reused"));

  folder.write("load.csv", "timestamp,input_length,output_length\n0,8,4\n");
  BOOST_TEST(contains(folder.study(body + "]").output, "2 runs made, 0 reused"));
  write_profile("2000");
  BOOST_TEST(contains(folder.study(body + "]").output, "2 runs made, 0 reused"));
  BOOST_TEST(folder.numbers("duration") == (std::vector{8, 8}), each);

  const std::filesystem::path rebuilt = folder.path() / "servelab";
  copy_file(serve::test::servelab_path(), rebuilt);
  std::ofstream(rebuilt, std::ios::app) << "an edited policy";
  const serve::test::RunOptions from_inside{.folder = folder.path()};
  BOOST_TEST(
      contains(serve::test::run_servelab({"study", ".", "--out", "out"}, from_inside).output, "0 runs made, 2 reused"));
  BOOST_TEST(contains(serve::test::run_program({rebuilt, "study", ".", "--out", "out"}, from_inside).output,
                      "2 runs made, 0 reused"));
}

BOOST_AUTO_TEST_CASE(a_simulated_study_needs_only_a_models_config) {
  const Folder folder;
  const std::string config =
      serve::detail::read_text(serve::test::source_path("tests/data/tiny-qwen3.5/config.json"), 1 << 20);
  const std::string model = folder.write("shape/config.json", config).parent_path();
  const auto study = [&] {
    return folder.study("[settings]\nnum-prompts = 1\ninput-len = 4\noutput-len = 2", {"--with", "model=" + model});
  };
  BOOST_TEST(contains(study().output, "1 runs made, 0 reused"));
  BOOST_TEST(contains(study().output, "0 runs made, 1 reused"));
  folder.write("shape/config.json", config + "\n");
  BOOST_TEST(contains(study().output, "1 runs made, 0 reused"));
}

BOOST_AUTO_TEST_CASE(failures_and_refusals_are_told_and_the_report_is_written) {
  const Folder folder;
  folder.write("load.csv", "timestamp,input_length,output_length\n0,100,3\n0,1800,3\n");
  const auto run = folder.study(R"([settings]
trace = "load.csv"
[sweep]
max-model-len = [50, 1000, 9000]
[[figure]]
y = "median_ttft_ms")");
  BOOST_TEST(run.status == 1);
  BOOST_TEST(contains(run.errors, "failed: max-model-len 50: no request completed"));
  BOOST_TEST(contains(run.errors, "1 of 2 requests failed"));
  BOOST_TEST(folder.numbers("x", "figures/figure-1.csv") == (std::vector{1000, 9000}), each);
  BOOST_TEST(contains(folder.text("report.html"), "1 of the runs failed"));
}

BOOST_AUTO_TEST_CASE(parts_are_chosen_by_name_and_add_up_in_one_report) {
  const Folder folder;
  const std::string body = R"(text = "{max(doubled)} doubled"
settings.num-prompts = 2
part = [{ name = "first" }, { name = "same" },
        { name = "slow-a", optional = true, settings.output-len = 3, columns.doubled = "2 * steps" },
        { name = "slow-b", optional = true, settings.output-len = 4 }])";
  using Names = std::vector<std::string>;
  BOOST_TEST(contains(folder.study(body).output, "1 runs made, 0 reused"));
  BOOST_TEST(folder.cells("part") == (Names{"first", "same"}), each);
  BOOST_TEST(contains(folder.text("report.html"), "<p>n/a doubled"));
  BOOST_TEST(contains(folder.study(body, {"--part", "slow"}).output, "2 runs made, 1 reused"));
  BOOST_TEST(folder.cells("part") == (Names{"first", "same", "slow-a", "slow-b"}), each);
  BOOST_TEST(contains(folder.text("report.html"), "<p>6 doubled"));

  // The other parts have no runs on this device, so they leave the report.
  BOOST_TEST(
      succeeded(folder.study(body, {"--part", "slow-b", "--with", "device=unit", "cache=none", "--seeds", "2"})));
  BOOST_TEST(folder.numbers("duration") == (std::vector{4, 4}), each);
  BOOST_TEST(refused(folder.study(body, {"--part", "frist"}), "did you mean 'first'?"));
}

BOOST_AUTO_TEST_CASE(a_folder_that_is_in_use_or_is_not_a_studys_is_left_alone) {
  const Folder folder;
  folder.write("out/results.csv", "mine");
  BOOST_TEST(refused(folder.study(""), "results.csv: no study wrote this"));
  BOOST_TEST(folder.text("results.csv") == "mine");
  remove(folder.out() / "results.csv");
  const OutFolder held(folder.out(), OutFolder::Use::report);
  BOOST_TEST(refused(folder.study(""), "another study is running there"));
}

BOOST_AUTO_TEST_CASE(capacity_is_that_of_a_queue_worked_out_on_paper) {
  // One seat serves a request of four one-second steps, so even arrivals queue beyond 1/4 a second; two seats, 1/2.
  const Folder folder;
  const std::string queue = R"([settings]
device = "unit"
input-len = 4
output-len = 4
num-prompts = 400
burstiness = inf
[sweep]
max-num-seqs = [1, 2]
[capacity]
meets = "max_ttft_ms <= 2000"
)";
  BOOST_REQUIRE(succeeded(folder.study(queue)));
  const std::vector<double> rates = folder.numbers("capacity");
  BOOST_REQUIRE(rates.size() == 2);
  BOOST_TEST(rates[0] == 0.25, boost::test_tools::tolerance(0.01));
  BOOST_TEST(rates[1] == 0.5, boost::test_tools::tolerance(0.01));
  BOOST_TEST(contains(folder.study(queue).output, "0 runs made"));

  BOOST_REQUIRE(
      succeeded(folder.study(queue + "vary = 'max-concurrency'\nfrom = 1\nto = 50", {"--with", "burstiness=1"})));
  BOOST_TEST(folder.numbers("capacity") == (std::vector{1, 2}), each);
  const auto outside = folder.study(queue + "from = 0.3\nto = 0.4");
  BOOST_TEST(contains(outside.errors, "max-num-seqs 1: misses the SLO even at request-rate 0.3"));
  BOOST_TEST(contains(outside.errors, "max-num-seqs 2: meets the SLO even at request-rate 0.4"));
}

BOOST_AUTO_TEST_SUITE_END()
