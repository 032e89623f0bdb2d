// Includes point one way, and a scheduler's translation unit stays small.

#include <map>
#include <set>

#include "src/support/words.hpp"
#include "tests/structure/sources.hpp"

BOOST_AUTO_TEST_SUITE(includes)

using namespace serve::test;

/// `serve/policy/step.hpp` is in the layer "policy", and `kernels/cpu/matmul.hpp` in "kernels".
std::string layer_of(std::string_view path) {
  for (const std::string_view prefix : {"include/", "serve/"}) {
    if (path.starts_with(prefix)) path.remove_prefix(prefix.size());
  }
  return path.starts_with("src/") ? "src" : std::string(path.substr(0, path.find_first_of("/.")));
}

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

BOOST_AUTO_TEST_CASE(public_headers_and_policies_see_only_the_layers_below_and_the_standard_library) {
  const std::map<std::string, std::set<std::string>> below{
      {"core", {}},
      {"text", {"core"}},
      {"quant", {"core"}},
      {"policy", {"core", "quant"}},
      {"policies", {"core", "quant", "policy"}},
      {"model", {"core", "quant"}},
      {"memory", {"core", "policy"}},
      {"backend", {"core", "quant", "model"}},
      {"engine", {"core", "quant", "policy", "model", "memory", "backend"}},
      {"study", {"core", "quant", "policy", "model", "text", "backend", "engine"}},
      {"testing", {"core", "quant", "policy", "model", "backend", "engine"}}};
  for (const char* folder : {"include", "policies"}) {
    for (const std::string& file : files_below(folder, ".hpp")) {
      for (const std::string& path : includes_of(file)) {
        const bool is_ours = path.starts_with("serve/");
        const bool allowed = layer_of(path) == layer_of(file) || below.at(layer_of(file)).contains(layer_of(path));
        BOOST_TEST((is_standard(path) || (is_ours && allowed)), file << " includes " << path);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_kernel_sees_no_policy_and_no_engine) {
  const std::set<std::string> above{"policy", "policies", "memory", "engine", "study", "testing", "tests", "bench"};
  for (const std::string& file : files_below("kernels", "")) {
    for (const std::string& path : includes_of(file)) {
      const std::string layer = layer_of(path.starts_with("src/") ? path.substr(4) : path);
      BOOST_TEST((is_standard(path) || !above.contains(layer)), file << " includes " << path);
    }
  }
}

// The rebuild after an edit to a scheduler takes time in proportion to this text. Most of it is the standard library's,
// whose size differs by compiler, so the limit is a share of that. A JSON library would add a third.
BOOST_AUTO_TEST_CASE(a_generated_binarys_translation_unit_stays_small) {
  const ProgramRun run = compile("#include \"" SERVE_BUILD_DIR "/bench/generated/bench_sarathi_lru_int4.cpp\"", "-E");
  BOOST_TEST_REQUIRE(succeeded(run));
  std::string standard;
  for (const char* header : {"algorithm", "chrono", "cmath", "filesystem", "functional", "map", "memory", "optional",
                             "span", "string", "tuple", "vector"}) {
    standard += std::string("#include <") + header + ">\n";
  }
  BOOST_TEST(run.output.size() < 1.1 * compile(standard, "-E").output.size());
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
