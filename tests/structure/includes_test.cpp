// Includes point one way, and a scheduler's translation unit stays small.

#include <regex>

#include "src/support/words.hpp"
#include "tests/structure/sources.hpp"

BOOST_AUTO_TEST_SUITE(includes)

using namespace serve::test;

std::vector<std::string> includes_of(const std::string& file) {
  std::vector<std::string> paths;
  for (const std::string& line : serve::detail::split(source_text(file), '\n')) {
    constexpr std::string_view directive = "#include ";
    if (!line.starts_with(directive)) continue;
    const std::size_t first = directive.size() + 1;
    paths.push_back(line.substr(first, line.find_first_of("\">", first) - first));
  }
  return paths;
}

bool is_standard(const std::string& path) { return path.find_first_of("/.") == std::string::npos; }

BOOST_AUTO_TEST_CASE(public_headers_and_policies_need_only_the_standard_library) {
  for (const char* folder : {"include", "policies"}) {
    for (const std::string& file : files_below(folder, ".hpp")) {
      for (const std::string& path : includes_of(file)) {
        BOOST_TEST((is_standard(path) || path.starts_with("serve/")), file << " includes " << path);
      }
    }
  }
}

/// The build keeps them from the layers above, but they share the lowest with policies' contracts.
BOOST_AUTO_TEST_CASE(a_kernel_sees_no_policy) {
  for (const std::string& file : files_below("kernels", "")) {
    for (const std::string& path : includes_of(file)) {
      BOOST_TEST(!path.starts_with("serve/polic"), file << " includes " << path);
    }
  }
}

/// Builds a project of two layers, `low` and `high`, the second with two stages, in which `file` includes `header`.
ProgramRun build_with(const std::string& file, const std::string& header) {
  const ScratchFolder project;
  for (const char* empty : {"src/low/a.hpp", "include/serve/high/b.hpp", "src/high/plan/c.hpp", "src/high/run/d.hpp"}) {
    project.write(empty, "");
  }
  project.write(file, "#include " + header + "\n");
  project.write("CMakeLists.txt", R"(
    cmake_minimum_required(VERSION 3.22)
    project(layers NONE)
    include(${rules})
    _serve_add_layer(low FOLDER src/low/)
    _serve_add_layer(high FOLDER src/high/ HEADERS high/ LINKS low STAGES plan run))");
  const RunOptions inside{.folder = project.path()};
  const std::string rules = "-Drules=" + source_path("cmake/layers.cmake").string();
  BOOST_TEST_REQUIRE(succeeded(run_program({SERVE_CMAKE, "-B", "build", rules}, inside)));
  return run_program({SERVE_CMAKE, "--build", "build", "--target", "serve_low_includes", "serve_high_includes"},
                     inside);
}

BOOST_AUTO_TEST_CASE(a_wrong_include_between_layers_fails_the_build) {
  BOOST_TEST(succeeded(build_with("src/high/run/d.hpp", "\"src/low/a.hpp\"")));
  BOOST_TEST(succeeded(build_with("src/high/run/d.hpp", "\"src/high/plan/c.hpp\"")));
  for (const auto& [file, header] : {std::pair{"src/low/a.hpp", "\"src/high/plan/c.hpp\""},
                                     {"src/low/a.hpp", "\"../high/plan/c.hpp\""},
                                     {"src/low/a.hpp", "<serve/high/b.hpp>"},
                                     {"src/high/plan/c.hpp", "\"src/high/run/d.hpp\""}}) {
    const ProgramRun run = build_with(file, header);
    BOOST_TEST(run.status != 0);
    BOOST_TEST(contains(run.output + run.errors, file + std::string(" includes ")));
  }
}

BOOST_AUTO_TEST_CASE(only_the_factory_compares_a_back_ends_name) {
  const std::regex comparison(R"re([=!]= *"(sim|cpu|cuda|reference)"|"(sim|cpu|cuda|reference)" *[=!]=)re");
  for (const char* folder : {"include", "policies", "kernels", "src", "tools"}) {
    for (const std::string& file : files_below(folder, "pp")) {
      for (const std::string& line : serve::detail::split(source_text(file), '\n')) {
        if (line.find('"') != std::string::npos) BOOST_TEST(!std::regex_search(line, comparison), file << ": " << line);
      }
    }
  }
}

// The rebuild after an edit to a scheduler takes time in proportion to this text. Most of it is the standard library's,
// whose size differs by compiler, so the limit is a share of that. A JSON library would add a third.
BOOST_AUTO_TEST_CASE(a_generated_binarys_translation_unit_stays_small) {
  const ProgramRun run =
      compile("#include \"" SERVE_BUILD_DIR "/bench/generated/bench_sarathi_lru_int4.cpp\"", {"-E", "-"});
  BOOST_TEST_REQUIRE(succeeded(run));
  std::string standard;
  for (const char* header : {"algorithm", "chrono", "cmath", "filesystem", "functional", "map", "memory", "optional",
                             "span", "string", "tuple", "vector"}) {
    standard += std::string("#include <") + header + ">\n";
  }
  BOOST_TEST(run.output.size() < 1.1 * compile(standard, {"-E", "-"}).output.size());
  for (const char* library : {"Kokkos", "Eigen/", "boost/", "nlohmann/", "cuda", "intrin.h", "fmt/"}) {
    BOOST_TEST(run.output.find(std::string("/") + library) == std::string::npos, "it includes " << library);
  }
}

BOOST_AUTO_TEST_CASE(half_of_the_schedulers_have_forty_lines_or_fewer_and_none_reaches_inside) {
  const std::vector<std::string> files = files_below("policies/scheduler", ".hpp");
  std::size_t short_ones = 0;
  for (const std::string& file : files) {
    const std::string text = source_text(file);
    short_ones += std::ranges::count(text, '\n') <= 40 ? 1 : 0;
    BOOST_TEST((text.find("detail") == std::string::npos && text.find(".handle") == std::string::npos), file);
  }
  BOOST_TEST(2 * short_ones >= files.size());
}

BOOST_AUTO_TEST_SUITE_END()
