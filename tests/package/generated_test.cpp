// The binaries that serve_add_benchmarks makes.

#include <nlohmann/json.hpp>

#include "tests/package/projects.hpp"

BOOST_AUTO_TEST_SUITE(generated)

using namespace serve::test;

constexpr const char* sample = SERVE_BUILD_DIR "/bench/bench_sarathi_lru_int4";

std::vector<std::string> joined(std::vector<std::string> first, const std::vector<std::string>& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

BOOST_AUTO_TEST_CASE(one_gives_the_results_of_servelab) {
  const ScratchFolder folder;
  const std::vector<std::string> flags{"--backend=sim",     "--num-prompts=300",    "--request-rate=9",
                                       "--range-ratio=0.8", "--prefix-len=600",     "--cache-memory=1GiB",
                                       "--save-detailed",   "--set=watermark=0.02", "--result-filename=-"};
  const auto result_of = [&](const std::vector<std::string>& command) {
    const ProgramRun run = run_program(joined(command, flags));
    BOOST_TEST_REQUIRE(succeeded(run));
    nlohmann::json result = nlohmann::json::parse(run.output);
    for (const char* by_the_wall_clock : {"date", "provenance", "policy_us_per_step"}) {
      BOOST_TEST(result.erase(by_the_wall_clock) == 1, by_the_wall_clock);
    }
    return result;
  };
  const nlohmann::json ours = result_of({sample});
  const nlohmann::json theirs =
      result_of({servelab_path(), "bench", "--scheduler=sarathi", "--cache=lru", "--quant=int4"});
  BOOST_TEST(nlohmann::json::diff(ours, theirs).dump() == "[]");
  BOOST_TEST(ours.at("prefix_hit_tokens").get<int>() > 0);
}

BOOST_AUTO_TEST_CASE(one_refuses_another_policy) {
  BOOST_TEST(refused(run_program({sample, "--backend=sim", "--scheduler=orca"}), "built for sarathi, not orca"));
}

/// Configures a project that makes one call, and returns what CMake said.
ProgramRun configure_with(const std::string& arguments) {
  const ScratchFolder folder;
  folder.write("my_order.hpp", "struct MyOrder {};");
  folder.write("CMakeLists.txt", R"(
    cmake_minimum_required(VERSION 3.22)
    project(user LANGUAGES CXX)
    find_package(serve 0.1 REQUIRED)
    serve_add_benchmarks()" + arguments +
                                     R"( TARGETS made)
    message(STATUS "made <${made}>"))");
  return configure(folder.path(), {"-DCMAKE_PREFIX_PATH=" SERVE_BUILD_DIR});
}

BOOST_AUTO_TEST_CASE(combinations_are_crossed_joined_and_excluded) {
  const ProgramRun run = configure_with("SCHEDULERS my_order.hpp vllm-v0 QUANTS bf16 fp32+int4 EXCLUDE vllm-v0_*_bf16");
  BOOST_TEST(succeeded(run));
  BOOST_TEST(
      contains(run.output, "<bench_my_order_none_bf16;bench_my_order_none_fp32_int4;bench_vllm_v0_none_fp32_int4>"));
}

BOOST_AUTO_TEST_CASE(a_mistake_is_named) {
  BOOST_TEST(contains(configure_with("CACHES lur").errors, "Unknown cache 'lur'"));
  BOOST_TEST(contains(configure_with("SCHEDULERS orca EXCLUDE sarathi_*").errors, "EXCLUDE sarathi_* matches no"));
}

BOOST_AUTO_TEST_SUITE_END()
