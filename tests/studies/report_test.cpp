// What a report and its figures hold. On `unit`, a request of n tokens takes n seconds.
#include <cmath>
#include <set>

#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(report)

using serve::test::contains;
using serve::test::refused;
using serve::test::succeeded;
using Folder = serve::test::StudyFolder;
using Texts = std::vector<std::string>;
constexpr boost::test_tools::per_element each;
constexpr const char* first_data = "figures/figure-1.csv";

/// One after the other, so that a run's duration is its number of output tokens.
std::string in_turn(const std::string& rest) {
  return "[settings]\ndevice = 'unit'\nmax-num-seqs = 1\ninput-len = 4\n" + rest;
}

std::set<std::string> figure_files(const Folder& folder) {
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder.out() / "figures")) {
    files.insert(entry.path().filename());
  }
  return files;
}

BOOST_AUTO_TEST_CASE(a_figure_has_a_line_for_each_value_of_the_other_axes) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(
      folder.study(in_turn("[sweep]\nnum-prompts = [1, 3]\noutput-len = [5, 2]\n[[figure]]\ny = 'duration'"))));
  BOOST_TEST(
      folder.cells("series", first_data) == (Texts{"num-prompts 1", "num-prompts 1", "num-prompts 3", "num-prompts 3"}),
      each);
  BOOST_TEST(folder.numbers("x", first_data) == (std::vector{2, 5, 2, 5}), each);
  BOOST_TEST(folder.numbers("y", first_data) == (std::vector{2, 5, 6, 15}), each);
  BOOST_TEST(folder.text("figures/figure-1.pdf").starts_with("%PDF"));
  const std::string svg = folder.text("figures/figure-1.svg");
  BOOST_TEST(contains(svg, "Duration (s)"));
  BOOST_TEST(contains(svg, "Simulated on unit; uncalibrated profile"));
  BOOST_TEST(contains(folder.text("report.html"), "src=\"data:image/svg+xml,"));

  // The script and its data are all that the picture needs.
  remove(folder.out() / "figures/figure-1.svg");
  const auto redrawn = serve::test::run_program({"gnuplot", "-d", "figure-1.gp"}, {.folder = folder.out() / "figures"});
  BOOST_TEST(succeeded(redrawn));
  BOOST_TEST(folder.text("figures/figure-1.svg") == svg);
}

/// Four requests of two tokens, in turn, have their first tokens after 1, 3, 5 and 7 seconds.
BOOST_AUTO_TEST_CASE(a_cdf_is_the_staircase_of_its_quantity) {
  const Folder folder;
  const std::string start = in_turn("num-prompts = 4\noutput-len = 2\n[[figure]]\nkind = 'cdf'\nrows = 'requests'\n");
  BOOST_REQUIRE(succeeded(folder.study(start + "x = 'ttft_ms'\nx-range = [0, 8000]")));
  BOOST_TEST(folder.numbers("x", first_data) == (std::vector{1000, 1000, 3000, 3000, 5000, 5000, 7000, 7000}), each);
  BOOST_TEST(folder.numbers("y", first_data) == (std::vector{0.0, 0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 1.0}), each);
  BOOST_TEST(contains(folder.text("figures/figure-1.gp"), "set xrange [0:8000]"));
  BOOST_TEST(contains(folder.text("figures/figure-1.svg"), "TTFT (s)"));
  BOOST_TEST(contains(folder.text("report.html"), "<td>4</td><td>4,000</td><td>1,000</td><td>4,000</td>"));
  BOOST_TEST(refused(folder.study(start), "a cdf needs the key x"));
  BOOST_TEST(refused(folder.study(start + "x = 'ttft_ms'\ny = 'end'"), "a cdf has no y"));
  BOOST_TEST(refused(folder.study(start + "x = 'ttft_ms'\nx-range = [2, 1]"), "x-range has to rise"));
  BOOST_TEST(refused(folder.study(start + "x = 'ttft_ms'\nlog = 'x'\nx-range = [0, 1]"), "starts above 0"));
}

BOOST_AUTO_TEST_CASE(a_diagonal_spans_what_both_axes_show) {
  const Folder folder;
  const std::string start =
      in_turn("num-prompts = 1\n[sweep]\noutput-len = [2, 5]\n[[figure]]\ny = 'duration'\ndiagonal = true\n");
  BOOST_REQUIRE(succeeded(folder.study(start + "x-range = [1, 6]\ny-range = [2, 9]")));
  BOOST_TEST(contains(folder.text("figures/figure-1.gp"), "set arrow from 2,2 to 6,6 nohead"));
  BOOST_TEST(refused(folder.study(start + "log = 'y'"), "both linear or both logarithmic"));
}

/// Prompts have 4 tokens, and a second turn those, the 3 of the answer, and 5 more.
BOOST_AUTO_TEST_CASE(requests_over_a_label_are_drawn_as_means) {
  const Folder folder;
  const std::string start = in_turn(
      "num-prompts = 3\noutput-len = 3\nturns = 2\nturn-len = 5\n[[figure]]\nrows = 'requests'\ny = 'prompt_tokens'\n");
  BOOST_REQUIRE(succeeded(folder.study(start + "x = 'turn'\nkind = 'bars'")));
  BOOST_TEST(folder.numbers("y", first_data) == (std::vector{4, 12}), each);
  BOOST_REQUIRE(succeeded(folder.study(start + "series = 'turn > 0'\nkind = 'points'\ny-range = [0, 10]")));
  BOOST_TEST(folder.cells("series", first_data).front() == "not turn > 0");
  BOOST_TEST(contains(folder.text("figures/figure-1.gp"), "; turn > 0 is out of the"));
}

BOOST_AUTO_TEST_CASE(a_table_has_what_a_figure_shows) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(
      folder.study("table = ['completed']\n" + in_turn("num-prompts = 1\n[sweep]\noutput-len = [7]\n"
                                                       "[[figure]]\ny = 'duration * 11'\ny-label = 'Elevenfold'"))));
  BOOST_TEST(contains(folder.text("report.html"), "<th>Elevenfold</th>"));
  BOOST_TEST(contains(folder.text("report.html"), "<td>1</td><td>77</td>"));
}

/// Each job has two turns of three tokens on a replica of its own, with a tool call of a second between them.
BOOST_AUTO_TEST_CASE(requests_have_their_labels_and_jobs_a_table) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(folder.study(R"([settings]
device = 'h100'
num-prompts = 2
input-len = 4
output-len = 3
turns = 2
tool-seconds = 1
replicas = 2
router = 'session-affinity'
[columns]
later = 'sum(attributes.expected_tool_seconds in requests where turn == 1 and conversation == 1 and replica == 1)'
tokens_of_jobs = 'sum(output_tokens in jobs where requests == 2)'
job_ms = 'mean(jct_ms in jobs)'
)")));
  BOOST_TEST(folder.numbers("later").at(0) == 1);
  BOOST_TEST(folder.numbers("tokens_of_jobs").at(0) == 12);
  BOOST_TEST(folder.numbers("job_ms").at(0) == folder.numbers("mean_jct_ms").at(0), boost::test_tools::tolerance(1e-9));
}

BOOST_AUTO_TEST_CASE(seeds_give_an_interval) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(folder.study(
      "seeds = 2\n" + in_turn("range-ratio = 0.5\n[sweep]\nnum-prompts = [3]\n[[figure]]\ny = 'duration'"))));
  const std::vector<double> runs = folder.numbers("duration");
  BOOST_REQUIRE(runs.at(0) != runs.at(1));
  const double mean = (runs[0] + runs[1]) / 2;
  const double margin = 12.7062 * std::abs(runs[0] - runs[1]) / 2;
  BOOST_TEST(folder.numbers("y", first_data).at(0) == mean);
  BOOST_TEST(folder.numbers("high", first_data).at(0) - mean == margin, boost::test_tools::tolerance(1e-5));
  BOOST_TEST(mean - folder.numbers("low", first_data).at(0) == margin, boost::test_tools::tolerance(1e-5));
}

BOOST_AUTO_TEST_CASE(published_values_get_their_errors_and_fitted_ones_stay_apart) {
  const Folder folder;
  const auto run = folder.study("finding = 'Off by {mean(abs(error.duration) where not fitted.duration):.1%}'\n" +
                                in_turn(R"(num-prompts = 1
[[published]]
data = "n,seconds\n3,4\n10,8\n20,10"
settings = { output-len = "n" }
measures = { duration = "seconds" }
fitted = "n == 20"
[[figure]]
x = "output-len"
y = "duration")"));
  BOOST_TEST(contains(run.output, "Off by 25.0%"));
  BOOST_TEST(folder.numbers("relative_error", "comparison.csv") == (std::vector{-0.25, 0.25, 1.0}), each);
  BOOST_TEST(folder.numbers("error_percent", first_data) == (std::vector{-25, 25, 100}), each);
  BOOST_TEST(folder.cells("source", first_data) ==
                 (Texts{"simulated", "simulated", "simulated", "published", "published", "published, fitted"}),
             each);
  BOOST_TEST(contains(folder.text("report.html"), "predicted</td><td>2</td><td>25.0%</td>"));
  BOOST_TEST(contains(folder.text("report.html"), "fitted</td><td>1</td><td>100.0%</td>"));
}

BOOST_AUTO_TEST_CASE(tables_within_a_run_can_be_drawn_and_summed) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(folder.study(in_turn(R"(num-prompts = 2
output-len = 2
inject = "at=0,output-len=3,group=late"
[columns]
worst = 'max(gap_ms in tokens)'
last = 'one(end in requests where output_tokens == 3)'
[[figure]]
rows = "tokens"
where = "request > 0"
y = "gap_ms / 1000"
[[figure]]
rows = "group"
y = "mean_ttft_ms"
[[figure]]
x = "seed"
kind = "stacked"
y = { First = "steps", Second = "completed" }
[[figure]]
rows = "over_time"
y = "waiting")"))));
  BOOST_TEST((folder.numbers("num_prompts").at(0) == 2 && folder.numbers("completed").at(0) == 3));
  BOOST_TEST((folder.numbers("worst").at(0) == 5000 && folder.numbers("last").at(0) == 7));
  BOOST_TEST(folder.numbers("x", first_data) == (std::vector{3, 4, 5, 6, 7}), each);
  BOOST_TEST(folder.numbers("y", first_data) == (std::vector{3, 1, 5, 1, 1}), each);
  BOOST_TEST(folder.cells("x", "figures/figure-2.csv") == (Texts{"background", "late"}), each);
  BOOST_TEST(folder.numbers("y", "figures/figure-2.csv") == (std::vector{2000, 5000}), each);
  BOOST_TEST(folder.numbers("high", "figures/figure-3.csv") == (std::vector{7, 10}), each);
  BOOST_TEST(folder.numbers("y", "figures/figure-4.csv") == (std::vector{2, 2, 1, 1, 0, 0, 0}), each);
}

BOOST_AUTO_TEST_CASE(users_text_stays_text) {
  const Folder folder;
  BOOST_REQUIRE(succeeded(folder.study(R"(title = '''='; print `touch ran` # } <b>&"%s\n_@x'''
settings.num-prompts = 1
[[sweep.a]]
name = '''='; print `touch ran` # } <b>&"%s\n_@x'''
[[sweep.b]]
name = "'%s`touch ran`\n!touch ran\\"
[[figure]]
wide = true
series = "a"
y = "steps"
x-label = "\\'`touch ran`")")));
  BOOST_TEST(!exists(folder.out() / "figures/ran"));
  BOOST_TEST(folder.cells("a").at(0) == R"('='; print `touch ran` # } <b>&"%s\n_@x)");
  const std::string svg = folder.text("figures/figure-1.svg");
  BOOST_TEST(contains(svg, R"(='; print `touch ran` # } &lt;b>&amp;"%s\n_@x)"));
  BOOST_TEST(contains(svg, R"('%s`touch ran` !touch ran\<)"));
  const std::string html = folder.text("report.html");
  BOOST_TEST(contains(html, "<h1>='; print `touch ran` # } &lt;b&gt;&amp;&quot;%s"));
  BOOST_TEST(html.find("<b>&") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(without_gnuplot_all_else_is_written_and_no_old_picture_stays) {
  const Folder folder;
  const std::string body = in_turn("[sweep]\nnum-prompts = [1, 2]\n[[figure]]\ny = 'steps'");
  BOOST_REQUIRE(succeeded(folder.study(body + "\n[[figure]]\ny = 'duration'")));
  folder.write("out/figures/mine.svg", "");
  const auto run = folder.study(body + "\nlog = 'y'", {}, {.environment = {{"PATH", folder.path()}}});
  BOOST_TEST(succeeded(run));
  BOOST_TEST(contains(run.errors, "gnuplot is not installed"));
  BOOST_TEST(contains(folder.text("report.html"), "gnuplot is not installed"));
  BOOST_TEST(figure_files(folder) == (Texts{"figure-1.csv", "figure-1.gp", "mine.svg"}), each);
}

BOOST_AUTO_TEST_CASE(a_picture_that_gnuplot_cut_short_is_not_kept) {
  const Folder folder;
  // As gnuplot does on a full disk, it stops within the PDF and exits with 0.
  const auto gnuplot =
      folder.write("gnuplot", "#!/bin/sh\necho '<svg></svg>' >figure-1.svg\necho %PDF >figure-1.pdf\n");
  permissions(gnuplot, std::filesystem::perms::owner_all);
  const auto run = folder.study(in_turn("[sweep]\nnum-prompts = [1, 2]\n[[figure]]\ny = 'steps'"), {},
                                {.environment = {{"PATH", folder.path()}}});
  BOOST_TEST(run.status == 1);
  BOOST_TEST(contains(run.errors, "figure-1: gnuplot left a picture unfinished"));
  BOOST_TEST(figure_files(folder) == (Texts{"figure-1.csv", "figure-1.gp"}), each);
}

BOOST_AUTO_TEST_CASE(a_misspelt_metric_costs_no_run) {
  const Folder folder;
  const std::string body = in_turn("[sweep]\nnum-prompts = [1, 2]\n[[figure]]\ny = ");
  BOOST_TEST(refused(folder.study(body + "'p99_ttft'"),
                     "study.toml:9: unknown column 'p99_ttft'; did you mean 'p99_ttft_ms'?"));
  BOOST_TEST(contains(folder.study(body + "'p99_ttft_ms'").output, "0 runs made, 2 reused"));
  BOOST_TEST(refused(folder.study(body + "'steps'\nx = 'quant'\nseries = []"), "two points fall on one bar"));
  BOOST_TEST(exists(folder.out() / "figures/figure-1.svg"));
}

BOOST_AUTO_TEST_SUITE_END()
