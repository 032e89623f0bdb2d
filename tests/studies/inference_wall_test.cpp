// The shipped study, end to end. tests/sim holds the simulator to its accuracy; this holds the manifest to its tables.
#include <cmath>

#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(inference_wall)

using serve::test::contains;
using serve::test::run_servelab;
using serve::test::succeeded;

BOOST_AUTO_TEST_CASE(it_is_listed_with_its_parts) {
  BOOST_TEST(contains(run_servelab({"study", "--list"}).output, "inference-wall"));
  BOOST_TEST(contains(run_servelab({"study", "inference-wall", "--list"}).output, "cpu-batching"));
}

BOOST_AUTO_TEST_CASE(the_simulated_parts_compare_every_warm_row_and_fill_every_number) {
  const serve::test::StudyFolder folder;
  BOOST_REQUIRE(succeeded(run_servelab({"study", "inference-wall", "--seeds", "1", "--out", folder.out()})));
  const std::string html = folder.text("report.html");
  BOOST_TEST(html.find("n/a") == std::string::npos);
  BOOST_TEST(html.find("class=\"warning\"") == std::string::npos);
  BOOST_TEST(contains(html, "A token takes 32 KiB"));
  BOOST_TEST(contains(html, "The pool holds 146 requests"));
  BOOST_TEST(contains(html, "pool holds 28 requests in place of 146"));

  const auto column = [&](const char* name) { return folder.cells(name, "comparison.csv"); };
  const auto parts = column("part");
  const auto measures = column("measure");
  const auto fitted = column("fitted");
  const auto errors = column("relative_error");
  std::map<std::string, int> predictions;
  for (std::size_t row = 0; row < parts.size(); ++row) {
    if (measures[row] == "logged_tokens") BOOST_TEST(errors[row] == "0");
    if (measures[row] != "output_throughput" || fitted[row] == "true") continue;
    ++predictions[parts[row]];
    // A row that was paired with the wrong run would be far off.
    BOOST_TEST(std::abs(std::stod(errors[row])) <
               (parts[row] == "starvation" || parts[row] == "speculation" ? 0.1 : 0.06));
  }
  BOOST_TEST(
      (predictions == std::map<std::string, int>{
                          {"wall", 11}, {"batching", 5}, {"starvation", 8}, {"larger-model", 8}, {"speculation", 18}}));
}

BOOST_AUTO_TEST_CASE(the_cpu_parts_run_on_a_tiny_model) {
  const serve::test::StudyFolder folder;
  const std::string model = serve::test::source_path("tests/data/tiny-qwen3.5");
  BOOST_REQUIRE(succeeded(run_servelab(
      {"study", "inference-wall", "--part", "cpu", "--out", folder.out(), "--with", "model=" + model, "threads=1"})));
  const std::vector<std::string> backends = folder.cells("backend");
  BOOST_TEST((backends.size() == 15 && std::ranges::count(backends, "cpu") == 15));
  BOOST_TEST(folder.text("report.html").find("n/a") == std::string::npos);
  BOOST_TEST(contains(folder.text("figures/cpu-quantization.svg"), "Measured on"));
}

BOOST_AUTO_TEST_SUITE_END()
