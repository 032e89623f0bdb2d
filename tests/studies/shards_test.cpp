// However a study's work is spread, it gives the same results, and each run is made once.
#include <future>
#include <set>

#include <fmt/format.h>

#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(shards)

using namespace serve::test;
namespace fs = std::filesystem;

const std::string searches_and_runs = R"toml(seeds = 2
[settings]
num-prompts = 20
input-len = 64
output-len = 16
[[part]]
name = "search"
sweep.scheduler = ["vllm-v1", "vllm-v0"]
capacity = { meets = "p99_tpot_ms <= 30", tolerance = 0.2 }
[[part]]
name = "plain"
sweep.request-rate = [1, 2, 3]
[[part]]
name = "again"
sweep.request-rate = [3, 1]
)toml";

std::set<std::string> runs_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder / "runs")) {
    names.insert(entry.path().filename());
  }
  return names;
}

BOOST_AUTO_TEST_CASE(shards_in_folders_of_their_own_merge_into_the_local_result) {
  const StudyFolder local;
  BOOST_REQUIRE(succeeded(local.study(searches_and_runs)));
  for (const int count : {1, 3, 12}) {
    const StudyFolder folder;
    std::vector<std::string> merge{"--merge"};
    std::size_t made = 0;
    for (int number = 1; number <= count; ++number) {
      merge.push_back(folder.path() / std::to_string(number));
      BOOST_REQUIRE(succeeded(
          folder.study(searches_and_runs, {"--out", merge.back(), "--shard", fmt::format("{}/{}", number, count)})));
      made += runs_in(merge.back()).size();
    }
    BOOST_TEST(made == runs_in(local.out()).size());
    BOOST_REQUIRE(succeeded(folder.study(searches_and_runs, merge)));
    BOOST_TEST(folder.text("results.csv") == local.text("results.csv"));
  }
}

BOOST_AUTO_TEST_CASE(shards_may_share_a_folder_repeat_and_come_late) {
  const StudyFolder folder;
  const std::string manifest = folder.manifest(searches_and_runs);
  const auto study = [&](const std::string& flag) {
    return run_servelab({"study", manifest, "--out", folder.out(), flag});
  };
  std::vector<std::future<ProgramRun>> together;
  for (const char* shard : {"--shard=1/3", "--shard=2/3", "--shard=2/3"}) {
    together.push_back(std::async(std::launch::async, study, shard));
  }
  for (std::future<ProgramRun>& run : together) {
    BOOST_TEST(succeeded(run.get()));
  }
  const std::set<std::string> before = runs_in(folder.out());
  const ProgramRun early = study("--merge=" + folder.out().string());
  BOOST_TEST(early.status == 1);
  BOOST_TEST(contains(early.errors, "of the runs are missing"));
  BOOST_TEST((runs_in(folder.out()) == before));

  BOOST_TEST(contains(study("--shard=1/3").output, ": 0 runs made"));
  BOOST_TEST(succeeded(study("--shard=3/3")));
  BOOST_TEST(succeeded(study("--merge=" + folder.out().string())));
}

BOOST_AUTO_TEST_CASE(a_merge_takes_what_other_machines_measured_and_says_so) {
  const StudyFolder folder;
  const std::string body =
      "seeds = 2\n[settings]\nbackend = 'cpu'\nthreads = 1\nnum-prompts = 1\ninput-len = 4\n"
      "output-len = 2\nmodel = '" +
      source_path("tests/data/tiny-qwen3.5").string() + "'\n";
  BOOST_REQUIRE(succeeded(folder.study(body, {"--shard", "1/1"})));
  const std::string name = *runs_in(folder.out()).begin();
  fs::rename(folder.out() / "runs" / name, folder.out() / "runs" / (name.substr(0, name.find('-')) + "-other.json"));
  const ProgramRun merge = folder.study(body, {"--merge", folder.out()});
  BOOST_TEST(contains(merge.output, "0 runs made, 2 reused, 0 failed"));
  BOOST_TEST(contains(merge.errors, "2 kinds of machine"));
  BOOST_TEST(contains(folder.study(body).output, "1 runs made, 1 reused"));
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  const StudyFolder folder;
  for (const char* shard : {"0/2", "3/2", "1", "1/0", "a/b"}) {
    BOOST_TEST(refused(folder.study(searches_and_runs, {"--shard", shard}), "--shard"));
  }
  BOOST_TEST(refused(folder.study(searches_and_runs, {"--shard", "1/2", "--slurm"}), "only one of"));
  BOOST_TEST(refused(folder.study(searches_and_runs, {"--partition", "gpu"}), "need --slurm"));
  BOOST_TEST(refused(folder.study(searches_and_runs, {"--merge", folder.path()}), "no runs to merge"));
  const ProgramRun no_slurm = folder.study(searches_and_runs, {"--slurm"}, {.environment = {{"PATH", folder.path()}}});
  BOOST_TEST(contains(no_slurm.errors, "squeue: not installed"));
}

BOOST_AUTO_TEST_CASE(several_studies_get_an_index_and_one_that_fails_stops_no_other) {
  const StudyFolder folder;
  const std::string good = folder.write("a <b>.toml",
                                        "version = 1\nfinding = 'Served {completed}.'\n"
                                        "[settings]\nnum-prompts = 3\n");
  const std::string bad = folder.write("bad.toml", "version = 1\n[settings]\ntrace = 'absent.csv'\n");
  BOOST_TEST(run_servelab({"study", bad, good, "--out", folder.out()}).status == 1);
  const std::string index = folder.text("index.html");
  BOOST_TEST(contains(index, "absent.csv"));
  BOOST_TEST(contains(index, "<a href=\"a%20%3Cb%3E/report.html\">a &lt;b&gt;</a>"));
  BOOST_TEST(contains(index, "Served 3."));
  BOOST_TEST(fs::exists(folder.out() / "a <b>" / "report.html"));
  folder.write("index.html", "my own page");
  BOOST_TEST(refused(run_servelab({"study", bad, good, "--out", folder.path()}), "no study wrote this"));
}

BOOST_AUTO_TEST_SUITE_END()
