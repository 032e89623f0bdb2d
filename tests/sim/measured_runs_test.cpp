// Public measurements, replayed as the manual says.
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

using namespace serve;
using detail::split;

BOOST_AUTO_TEST_SUITE(measured_runs)

/// Every twelfth row, to be quick. The shipped profiles were fitted to these, so it guards them and proves nothing new.
BOOST_AUTO_TEST_CASE(the_shipped_profiles_predict_their_time_per_token) {
  const auto measured = test::external_data("measured");
  if (!measured) return test::skip("needs measured/ under SERVE_TEST_DATA");
  const std::vector<std::string> lines = split(detail::read_text(*measured / "runs.csv", 1 << 24), '\n');
  const std::vector<std::string> header = split(lines.front(), ',');
  const auto column = [&](const char* name) { return std::ranges::find(header, name) - header.begin(); };
  std::string sample = lines.front() + "\n";
  std::vector<double> expected;
  for (std::size_t line = 1; line < lines.size(); line += 12) {
    const std::vector<std::string> cells = split(lines[line], ',');
    if (cells.size() != header.size() || cells[column("grade")] == "C" || cells[column("mean_tpot_ms")].empty())
      continue;
    if (cells[column("gpu_count")] != cells[column("tp")]) continue;
    sample += lines[line] + "\n";
    expected.push_back(std::stod(cells[column("mean_tpot_ms")]));
  }
  const test::ScratchFolder folder;
  BOOST_TEST_REQUIRE(test::succeeded(
      test::run_program({"python3", test::source_path("bench/simulator/replay.py"), folder.write("runs.csv", sample),
                         "--configs", *measured / "configs", "--out", folder.path() / "out.csv"},
                        {.environment = {{"SERVELAB", test::servelab_path()}}})));

  const std::vector<std::string> predicted = split(detail::read_text(folder.path() / "out.csv", 1 << 24), '\n');
  BOOST_TEST_REQUIRE(expected.size() > 30);
  double error = 0;
  for (std::size_t run = 0; run < expected.size(); ++run) {
    error += std::abs(std::stod(split(predicted.at(run + 1), ',').at(3)) / expected[run] - 1);
  }
  BOOST_TEST(error / std::ssize(expected) < 0.12);
}

BOOST_AUTO_TEST_SUITE_END()
