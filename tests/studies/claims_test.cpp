// Verdicts follow from the data by the stated rule.
#include <cmath>

#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(claims)

using namespace serve::test;

/// On the device `unit` a request takes a second for each token, so one of 6 takes three times as long as one of 2.
const std::string three_to_one = R"toml(seeds = 3
differences = ["Ours is <smaller>."]
[settings]
device = "unit"
num-prompts = 1
input-len = 4
[sweep]
output-len = [2, 6]
scheduler = ["orca", "sarathi"]
)toml";

std::string claim(const std::string& ours, const std::string& rest) {
  return "[[claim]]\ntext = 'c'\nours = \"" + ours + "\"\n" + rest + "\n";
}

const std::string ratio = "max(duration) / min(duration)";

BOOST_AUTO_TEST_CASE(the_size_and_the_side_of_an_effect_decide) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"published = 3", "reproduced"},
      {"published = 3.6", "reproduced"},  // A quarter of the effect of 2.6 reaches down to 2.95.
      {"published = 3.7", "same direction"},
      {"published = 2.65", "reproduced"},
      {"published = 2.55", "same direction"},
      {"published = [8, 2]", "reproduced"},
      {"published = 3.1\ntolerance = 0", "same direction"},
      {"published = 0.5", "not reproduced"},
      {"published = [2, inf]", "reproduced"},
      {"published = [-inf, 3]\nneutral = 5", "reproduced"},
      {"published = [-inf, 4]\nneutral = 3.5", "not reproduced"},  // Doing nothing meets it too.
      {"published = 4\nneutral = 'min(duration) + 1'", "not reproduced"},
      {"published = 3\nneutral = '1 / 0'", "undecided"}};
  std::string body = three_to_one;
  std::vector<std::string> expected;
  for (const auto& [keys, verdict] : cases) {
    body += claim(ratio, keys);
    expected.push_back(verdict);
  }
  const StudyFolder folder;
  BOOST_REQUIRE(succeeded(folder.study(body)));
  BOOST_TEST(folder.cells("verdict", "claims.csv") == expected, boost::test_tools::per_element());
  BOOST_TEST(contains(folder.text("report.html"), "<li>Ours is &lt;smaller&gt;.</li>"));
}

BOOST_AUTO_TEST_CASE(each_seed_is_a_sample_and_an_interval_that_holds_the_neutral_value_shows_nothing) {
  const StudyFolder folder;
  BOOST_REQUIRE(succeeded(folder.study(three_to_one + claim("2 + seed", "published = 3\nfor = 'scheduler'") +
                                       claim("2 + seed", "published = 3\nneutral = 'seed'"))));
  // 2, 3 and 4 have a standard error of 1 / sqrt(3), and Student's t for 2 degrees of freedom is 4.3027.
  BOOST_TEST(folder.numbers("ours", "claims.csv").at(0) == 3);
  BOOST_TEST(std::abs(folder.numbers("margin", "claims.csv").at(0) - 4.3027 / std::sqrt(3)) < 1e-3);
  BOOST_TEST((folder.cells("case", "claims.csv") == std::vector<std::string>{"orca", "sarathi", ""}));
  // Paired with its own seed, the last effect is always 2.
  BOOST_TEST((folder.cells("verdict", "claims.csv") ==
              std::vector<std::string>{"inconclusive", "inconclusive", "reproduced"}));
}

BOOST_AUTO_TEST_CASE(a_failed_run_leaves_a_claim_undecided) {
  const StudyFolder folder;
  BOOST_TEST(folder.study(three_to_one + "max-model-len = [2, 64]\n" + claim(ratio, "published = 3")).status == 1);
  BOOST_TEST(folder.cells("verdict", "claims.csv").at(0) == "undecided");
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  const StudyFolder folder;
  BOOST_TEST(refused(folder.study(three_to_one + claim(ratio, "")), "published"));
  BOOST_TEST(refused(folder.study(three_to_one + claim(ratio, "published = [1, 2, 3]")), "two ends"));
  BOOST_TEST(refused(folder.study(three_to_one + claim(ratio, "published = 2\nfor = 'model'")), "no axis model"));
  BOOST_TEST(refused(folder.study(three_to_one + claim(ratio, "published = 2\nover = 'window'")), "'windows'"));
}

BOOST_AUTO_TEST_SUITE_END()
