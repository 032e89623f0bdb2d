// Confidence intervals, the capacity search and the scales of axes.
#include <cmath>
#include <random>

#include "tests/support/support.hpp"
#include "tools/study/figures/plot.hpp"
#include "tools/study/run/experiment.hpp"
#include "tools/study/table/results.hpp"

BOOST_AUTO_TEST_SUITE(estimates)

using namespace serve::detail::studies;

BOOST_AUTO_TEST_CASE(students_t_is_that_of_the_printed_tables) {
  const std::map<std::size_t, double> table{{1, 12.706}, {2, 4.303},  {3, 3.182},   {4, 2.776},
                                            {9, 2.262},  {30, 2.042}, {1000, 1.962}};
  for (const auto& [degrees, t] : table) {
    BOOST_TEST(std::abs(student_t95(degrees) - t) <= 0.0005);
  }
}

BOOST_AUTO_TEST_CASE(an_interval_covers_the_true_mean_95_times_in_100) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal(7, 2);
  int covered = 0;
  for (int i = 0; i < 10'000; ++i) {
    const Estimate mean = estimate(std::vector{normal(random), normal(random), normal(random)});
    covered += std::abs(mean.mean - 7) <= mean.margin ? 1 : 0;
  }
  BOOST_TEST(std::abs(covered - 9500) < 70);  // Three standard deviations.
  BOOST_TEST(!estimate(std::vector{1.0}).margin);
  BOOST_TEST(estimate(std::vector{0.1, 0.1, 0.1}).mean == 0.1);
  BOOST_TEST(!estimate(std::vector{0.1, 0.1, 0.1}).margin);
}

Bisection searched(const SearchRange& range, const std::function<bool(double)>& meets,
                   std::optional<double> guess = {}) {
  Bisection search(range, guess);
  const int most_probes = (guess ? 2 : 1) * (CapacitySearch(range, {}).expected_probes() + 2);
  for (int probes = 1; const std::optional<double> value = search.next(); ++probes) {
    BOOST_REQUIRE(probes <= most_probes);
    search.record(*value, meets(*value));
  }
  return search;
}

BOOST_AUTO_TEST_CASE(a_search_ends_just_on_the_safe_side_of_any_threshold) {
  std::mt19937 random(2);
  for (int i = 0; i < 1000; ++i) {
    const double limit = std::pow(10, std::uniform_real_distribution<double>(0, 3)(random));
    const double tolerance = std::pow(10, std::uniform_real_distribution<double>(-6, 0)(random));
    const auto below = [&](double value) { return value <= limit; };
    const double rising = searched({1, 1000, tolerance, false}, below).capacity().value_or(0);
    BOOST_TEST((rising <= limit && rising * (1 + tolerance) >= limit));
    const double falling = searched({1000, 1, tolerance, false}, std::not_fn(below)).capacity().value_or(0);
    BOOST_TEST((falling > limit && falling <= limit * (1 + tolerance)));
    BOOST_TEST(searched({1, 1000, 1e-6, true}, below).capacity().value_or(0) == std::floor(limit));
    const double guess = std::round(std::pow(10, std::uniform_real_distribution<double>(0, 3)(random)));
    const double guessed = searched({1, 1000, tolerance, false}, below, guess).capacity().value_or(0);
    BOOST_TEST((guessed <= limit && guessed * (1 + tolerance) >= limit));
    BOOST_TEST(searched({1, 1000, 1e-6, true}, below, guess).capacity().value_or(0) == std::floor(limit));
  }
}

BOOST_AUTO_TEST_CASE(a_search_says_when_the_threshold_is_outside_its_range) {
  BOOST_TEST(!searched({1, 10, 0.01, false}, [](double) { return false; }).capacity());
  const Bisection always = searched({1, 10, 0.01, false}, [](double) { return true; });
  BOOST_TEST((always.capacity() == 10 && !always.found_a_miss()));
}

/// A queue that may grow to `slack` requests lets a run of n go 1 + slack / n times as fast as the server.
BOOST_AUTO_TEST_CASE(a_search_lengthens_its_runs_until_the_slack_no_longer_counts) {
  for (const double slack : {0.0, 30.0, 300.0, 3000.0}) {
    CapacitySearch search({1, 1000, 0.01, false}, 1'000'000);
    while (const std::optional<double> rate = search.next()) {
      const std::int64_t prompts = search.prompts().value_or(200);
      search.record(*rate, prompts, *rate <= 20 * (1 + slack / static_cast<double>(prompts)));
    }
    BOOST_TEST((search.settled() && std::abs(search.answer().capacity().value_or(0) / 20 - 1) < 0.03), slack);
  }
}

BOOST_AUTO_TEST_CASE(a_scale_holds_its_values_and_has_ticks_that_differ) {
  std::mt19937 random(3);
  const auto power = [&](double low, double high) {
    return std::pow(10, std::uniform_real_distribution(low, high)(random));
  };
  for (int i = 0; i < 2000; ++i) {
    const bool log = i % 2 == 0;
    const double first = power(-8, 12);
    const std::vector<double> values{!log && i % 3 == 0 ? -first : first, i % 5 == 0 ? first : first * power(0, 6),
                                     HUGE_VAL};
    const Scale scale = number_scale(values, {.log = log, .from_zero = i % 7 == 0}, 7);
    for (const double value : values) {
      BOOST_TEST((scale.share(scale.position(value)) >= 0 && scale.share(scale.position(value)) < 1));
    }
    BOOST_TEST((scale.ticks.size() >= 3 && scale.ticks.size() <= 10));
    BOOST_TEST((std::ranges::adjacent_find(scale.ticks, {}, &Scale::Tick::label) == scale.ticks.end()));
  }
}

BOOST_AUTO_TEST_CASE(an_axis_leaves_0_out_only_where_it_would_be_mostly_empty) {
  BOOST_TEST(number_scale({40, 100}, {}, 7).low == 0);
  BOOST_TEST(number_scale({80, 100}, {}, 7).low > 70);
  BOOST_TEST(number_scale({80, 100}, {.from_zero = true}, 7).low == 0);
  BOOST_TEST(number_scale({40, 100}, {.most_empty = 0.25}, 7).low > 0);
  BOOST_TEST(number_scale({0, 1, 3}, {}, 7).ticks.size() == 4);
  BOOST_TEST(number_scale({0.99, 1}, {.ceiling = 1}, 7).ticks.back().position == 1);
  const Scale noise = number_scale({99.9, 100}, {}, 7);
  BOOST_TEST(noise.share(100) - noise.share(99.9) < 0.02);
}

BOOST_AUTO_TEST_CASE(a_unit_suits_the_size) {
  BOOST_TEST(unit_for("TTFT (ms)", 900).label == "TTFT (ms)");
  BOOST_TEST(unit_for("Pool (bytes)", 0x1p33).label == "Pool (GiB)");
  BOOST_TEST(unit_for("Hits (tokens)", 3e7).label == "Hits (millions of tokens)");
  const Unit unit = unit_for("TTFT (ms)", 150000);
  BOOST_TEST(unit.label == "TTFT (s)");
  const Scale::Tick last = number_scale({0, 150000}, {.unit = unit.size}, 3).ticks.back();
  BOOST_TEST((last.label == "150" && last.position == 150000));
}

BOOST_AUTO_TEST_CASE(a_given_range_is_kept_and_has_ticks_that_differ) {
  std::mt19937 random(4);
  std::uniform_real_distribution exponent(-5.0, 6.0);
  for (int i = 0; i < 1000; ++i) {
    const double low = std::pow(10, exponent(random));
    const AxisRange range{low, low * (1 + std::pow(10, exponent(random)))};
    const Scale scale = number_scale({1, HUGE_VAL}, {.log = i % 2 == 0, .range = range}, 7);
    BOOST_TEST((scale.low == range.low && scale.high == range.high));
    BOOST_TEST((scale.ticks.size() >= 2 && scale.ticks.size() <= 10));
    BOOST_TEST((std::ranges::adjacent_find(scale.ticks, {}, &Scale::Tick::label) == scale.ticks.end()));
  }
}

BOOST_AUTO_TEST_SUITE_END()
