// `servelab new` in a build folder that has not been installed.

#include "tests/package/projects.hpp"

BOOST_AUTO_TEST_SUITE(starters)

using namespace serve::test;
namespace fs = std::filesystem;

BOOST_AUTO_TEST_CASE(one_finds_the_build_folder_and_may_be_called_engine) {
  const ScratchFolder scratch;
  const fs::path project = scratch.path() / "engine";
  BOOST_TEST_REQUIRE(succeeded(run_servelab({"new", "scheduler", "engine"}, {.folder = scratch.path()})));
  BOOST_TEST_REQUIRE(succeeded(configure(project)));
  BOOST_TEST_REQUIRE(succeeded(build(project, "bench_engine_none_bf16")));
  const fs::path program = project / "build/bench/bench_engine_none_bf16";
  BOOST_TEST(succeeded(run_program({program, "--backend=sim", "--num-prompts=5", "--set=engine.ageing=1"})));
  BOOST_TEST(run_program({program, "--version"}).output == run_servelab({"--version"}).output);
}

BOOST_AUTO_TEST_CASE(a_package_that_lacks_libraries_is_not_found_and_names_them_all) {
  const ScratchFolder project;
  project.write("CMakeLists.txt", R"(
    cmake_minimum_required(VERSION 3.22)
    project(user LANGUAGES CXX)
    find_package(serve QUIET)
    message(STATUS "found ${serve_FOUND}")
    find_package(serve))");
  const ProgramRun run = configure(
      project.path(),
      {"-Dserve_DIR=" SERVE_BUILD_DIR, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"});
  BOOST_TEST(succeeded(run));
  BOOST_TEST(contains(run.output, "found 0"));
  BOOST_TEST(contains(run.errors, "built against fmt, CLI11,"));
}

BOOST_AUTO_TEST_CASE(a_mistake_writes_nothing) {
  const ScratchFolder scratch;
  const fs::path kept = scratch.write("mine/notes.txt", "kept");
  const auto new_project = [&](const char* kind, const char* name) {
    return run_servelab({"new", kind, name}, {.folder = scratch.path()});
  };
  BOOST_TEST(refused(new_project("scheduler", "mine"), "mine exists already"));
  BOOST_TEST(refused(new_project("schedular", "other"), "did you mean 'scheduler'"));
  BOOST_TEST(refused(new_project("scheduler", "sarathi"), "a policy called sarathi already"));
  for (const char* name : {"2fast", "my idea", "../up", "top-2", "a--b", "trailing-", "größe", "$(x)"}) {
    BOOST_TEST(refused(new_project("scheduler", name), "cannot name a policy"));
  }
  BOOST_TEST(text_of(kept) == "kept");
  BOOST_TEST(std::distance(fs::recursive_directory_iterator(scratch.path()), {}) == 2);
}

BOOST_AUTO_TEST_SUITE_END()
