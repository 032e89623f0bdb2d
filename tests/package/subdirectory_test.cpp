// A project that takes ServeLab as a subdirectory, as FetchContent does. Only the project's own sources are compiled:
// the library's would take minutes, and are those of this build.

#include <nlohmann/json.hpp>

#include "tests/package/projects.hpp"

BOOST_AUTO_TEST_SUITE(subdirectory)

using namespace serve::test;

BOOST_AUTO_TEST_CASE(it_gets_the_functions_and_optimised_kernels_and_keeps_its_own_names) {
  const ScratchFolder project;
  project.write("policies/quant/five_levels.hpp", text_of(source_path("examples/policies/quant/five_levels.hpp")));
  project.write("CMakeLists.txt", R"(
    cmake_minimum_required(VERSION 3.22)
    project(user LANGUAGES CXX)
    add_subdirectory(${checkout} serve)
    serve_add_program(servelab policies)
    serve_add_benchmarks(SCHEDULERS sarathi QUANTS policies/quant/five_levels.hpp)
    add_custom_target(demo)
    add_custom_target(programs))");
  BOOST_TEST_REQUIRE(succeeded(
      configure(project.path(), {"-Dcheckout=" + source_path("").string(), "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"})));

  std::string kernels;
  std::string benchmark;
  for (const nlohmann::json& unit : nlohmann::json::parse(text_of(project.path() / "build/compile_commands.json"))) {
    const std::string file = unit.at("file");
    if (file.ends_with("/isa/portable.cpp")) kernels = unit.at("command");
    if (file.ends_with("/bench_sarathi_none_five_levels.cpp")) benchmark = unit.at("command");
  }
  BOOST_TEST(contains(kernels, " -O3 "));
  BOOST_TEST(contains(benchmark, " -ffp-contract=off "));
  BOOST_TEST(benchmark.find("-Wall") == std::string::npos);
  BOOST_TEST(succeeded(run_program({"sh", "-c", benchmark + " -fsyntax-only"}, {.folder = project.path() / "build"})));
}

BOOST_AUTO_TEST_SUITE_END()
