// The tarball that CPack makes, unpacked elsewhere, and the tutorial's commands on the starters that it writes.

#include <nlohmann/json.hpp>

#include "tests/package/projects.hpp"

BOOST_AUTO_TEST_SUITE(installed)

using namespace serve::test;
namespace fs = std::filesystem;

const fs::path& prefix() {
  static const ScratchFolder scratch;
  static const fs::path folder = [] {
    const RunOptions inside{.folder = scratch.path()};
    const std::string settings = SERVE_BUILD_DIR "/CPackConfig.cmake";
    BOOST_TEST_REQUIRE(succeeded(
        run_program({SERVE_CPACK, "--config", settings, "-B", ".", "-D", "CPACK_PACKAGE_FILE_NAME=made"}, inside)));
    BOOST_TEST_REQUIRE(succeeded(run_program({SERVE_CMAKE, "-E", "tar", "xf", "made.tar.gz"}, inside)));
    fs::remove_all(scratch.path() / "_CPack_Packages");
    fs::rename(scratch.path() / "made", scratch.path() / "moved away");
    return scratch.path() / "moved away";
  }();
  return folder;
}

/// The text files below `folder` that name the checkout or its build folder, without which they have to work.
std::string ties_to_the_checkout(const fs::path& folder) {
  // At the start of a path, or a checkout in /src would be found in the compiler's own ../src/configure.
  const std::string pattern = R"((^|[^\w.]|-[IL])(\Q)" + source_path("").string() + R"(\E|\Q)" SERVE_BUILD_DIR R"(\E))";
  const ProgramRun search = run_program({"grep", "-rlIP", pattern, folder});
  return search.output + search.errors;
}

BOOST_AUTO_TEST_CASE(it_runs_a_study_and_a_cpu_benchmark) {
  BOOST_TEST(ties_to_the_checkout(prefix()) == "");
  const ScratchFolder scratch;
  const fs::path program = prefix() / "bin/servelab";
  const RunOptions inside{.folder = scratch.path()};
  BOOST_TEST(succeeded(run_program({program, "study", "inference-wall", "--out", "wall"}, inside)));
  BOOST_TEST(contains(text_of(scratch.path() / "wall/comparison.csv"), "output_throughput"));
  const ProgramRun bench = run_program({program, "bench", "--model=qwen3.5-0.8b", "--quant=int4", "--num-prompts=2",
                                        "--input-len=8", "--output-len=3", "--result-filename=-"},
                                       inside);
  BOOST_TEST_REQUIRE(succeeded(bench));
  BOOST_TEST(nlohmann::json::parse(bench.output).at("total_output_tokens") == 6);
}

// One project takes the headers of all the starters, which saves a build for each.
BOOST_AUTO_TEST_CASE(every_starter_builds_conforms_and_is_compared_with_its_baselines) {
  const ScratchFolder scratch;
  const fs::path home = scratch.path() / "my ideas";
  fs::create_directory(home);
  const std::pair<const char*, const char*> starters[] = {
      {"scheduler", "my-order"},   {"eviction", "MyEviction"}, {"checkpoints", "my_marks"},  {"quant", "my-int4"},
      {"codebook", "my-table"},    {"codec", "my-codec"},      {"quantizer", "my-rounding"}, {"kv", "my-kv"},
      {"retention", "my-scorer"},  {"drafter", "my-guess"},    {"tier", "my-tier"},          {"router", "my-router"},
      {"autoscaler", "my-scaler"}, {"sparse", "my-pages"}};
  const fs::path project = home / "my-order";
  for (const auto& [kind, name] : starters) {
    BOOST_TEST_REQUIRE(succeeded(run_program({prefix() / "bin/servelab", "new", kind, name}, {.folder = home})));
    if (home / name != project) fs::copy(home / name / "policies", project / "policies", fs::copy_options::recursive);
  }

  BOOST_TEST_REQUIRE(succeeded(configure(project)));
  const ProgramRun study = build(project, "study");
  BOOST_TEST_REQUIRE(succeeded(study));
  BOOST_TEST(ties_to_the_checkout(project) == "");
  const std::string listed = run_program({project / "build/servelab", "list"}).output;
  for (const std::string policy :
       {"my-order", "my-eviction", "my-marks", "my-int4", "my-table", "my-codec", "my-rounding", "my-kv", "my-scorer",
        "my-guess", "my-tier", "my-router", "my-scaler", "my-pages"}) {
    BOOST_TEST(contains(study.output, policy + " passes conformance"));
    BOOST_TEST(contains(listed, policy));
  }
  for (const char* scheduler : {"my-order", "vllm-v1", "sarathi"}) {
    BOOST_TEST(contains(text_of(project / "results/report.html"), scheduler));
  }
  for (const char* other : {"MyEviction", "my_marks", "my-int4", "my-table", "my-codec", "my-rounding", "my-kv",
                            "my-scorer", "my-guess", "my-tier", "my-router", "my-scaler"}) {
    BOOST_TEST(succeeded(run_program({project / "build/servelab", "study", "study.toml", "--out", "results"},
                                     {.folder = home / other})));
  }

  BOOST_TEST(succeeded(run_program({project / "build/servelab", "new", "scheduler", "next"}, {.folder = home})));
  BOOST_TEST(contains(text_of(home / "next/CMakeLists.txt"), prefix().string()));
}

BOOST_AUTO_TEST_SUITE_END()
