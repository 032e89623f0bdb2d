#include "tools/study/plan/formula.hpp"

#include <random>

#include "tests/support/support.hpp"

BOOST_AUTO_TEST_SUITE(formula)

using namespace serve::detail::studies;
using serve::test::refuses;

/// Three points, the last of which has no latency.
const Table& points() {
  static const Table table = [] {
    Table rows;
    rows.add_row({{"quant", "bf16"}, {"request_rate", 2.0}, {"latency", 10.0}, {"seats", 146.0}});
    rows.add_row({{"quant", "int4"}, {"request_rate", 2.0}, {"latency", 4.0}, {"seats", 146.0}});
    rows.add_row({{"quant", "int4"}, {"request_rate", 8.0}, {"seats", 146.0}});
    return rows;
  }();
  return table;
}

std::string result(const std::string& text, std::optional<std::size_t> row = {}) {
  return text_of(Formula(text, {"study.toml", 7}).value({.table = &points(), .row = row, .points = &points()}));
}

std::string filled(const std::string& text) {
  return Prose(text, {"study.toml", 7}).fill({.table = &points(), .points = &points()});
}

BOOST_AUTO_TEST_CASE(operators_bind_as_in_arithmetic) {
  BOOST_TEST(result("1 + 2 * 3 - 8 / 4 / 2") == "6");
  BOOST_TEST(result("10 - 3 - 2") == "5");
  BOOST_TEST(result("-(1 + 2) * -2") == "6");
  BOOST_TEST(result("1.5 * GiB / MiB") == "1536");
  BOOST_TEST(result("floor(2.7) + ceil(2.1) + abs(-1e1)") == "15");
  BOOST_TEST(result("true or false and false") == "true");
  BOOST_TEST(result("not 1 == 2 and 2 <= 2") == "true");
}

BOOST_AUTO_TEST_CASE(a_hyphen_is_part_of_a_name) {
  BOOST_TEST(result("Request-Rate - 1", 2) == "7");
  BOOST_TEST(result("if(quant == 'INT4', request_rate, 0)", 2) == "8");
}

BOOST_AUTO_TEST_CASE(aggregates_range_over_the_points) {
  BOOST_TEST(result("max(request-rate) + min(request-rate)") == "10");
  BOOST_TEST(result("mean(request-rate where quant == 'int4')") == "5");
  BOOST_TEST(result("sum(latency) / count(latency)") == "7");
  BOOST_TEST(result("p75(request-rate)") == "5");  // numpy.percentile([2, 2, 8], 75)
  BOOST_TEST(result("one(quant where latency == min(latency))") == "int4");
  BOOST_TEST(result("seats") == "146");
  const std::string speedup = "one(latency where quant == 'bf16' and request-rate == this.request-rate) / latency";
  BOOST_TEST(result(speedup, 1) == "2.5");
  BOOST_TEST(result(speedup, 2) == "");
}

BOOST_AUTO_TEST_CASE(a_missing_value_never_passes_for_a_number) {
  for (const char* text :
       {"latency + 1", "abs(latency)", "1 / 0", "max(latency where request-rate > 2)", "if(false, 1)"}) {
    BOOST_TEST(result(text, 2) == "");
  }
  for (const char* text : {"latency <= 100", "latency > 100", "latency != 1", "known(latency)"}) {
    BOOST_TEST(result(text, 2) == "false");
  }
}

BOOST_AUTO_TEST_CASE(mistakes_name_the_place_and_the_cause) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"latncy", "unknown column 'latncy'; did you mean 'latency'?"},
      {"latency", "latency has several values, such as 10 and 4"},
      {"max(quant)", "'bf16' is not a number"},
      {"maxx(seats)", "unknown function 'maxx'; did you mean 'max'?"},
      {"seats = 1", "expected an operator before '= 1'; equality is =="},
      {"1 < 2 < 3", "join two comparisons"},
      {"(1 + 2", "expected ')' at the end"},
      {"'open", "a quote is opened and never closed"},
      {"", "expected a name or a value"},
      {"max(time in tokens)", "only a run has tokens"},
      {std::string(900, '('), "nested more than 32 deep"},
      {std::string(900, '-') + "1", "nested more than 32 deep"},
      {std::string(2001, '1'), "a formula may have at most 2000 characters"},
  };
  for (const auto& mistake : mistakes) {
    BOOST_TEST(refuses([&] { result(mistake.first); }, "study.toml:7: " + mistake.second));
  }
}

BOOST_AUTO_TEST_CASE(any_run_of_tokens_gives_a_value_or_a_refusal) {
  const std::vector<std::string> tokens{"(", ")", "max(", "if(", ",", "where", "seats", "quant", "this.seats",
                                        "1", "-", "/",    "==",  "'", "and",   "not",   "in",    "1e999"};
  std::mt19937 random(1);
  int values = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string text;
    for (auto count = 1 + random() % 7; count > 0; --count) {
      text += tokens[random() % tokens.size()] + " ";
    }
    try {
      result(text, 0);
      ++values;
    } catch (const serve::InputError& error) {
      BOOST_REQUIRE(std::string_view(error.what()).starts_with("study.toml:7: "));
    }
  }
  BOOST_TEST(values > 100);
}

BOOST_AUTO_TEST_CASE(prose_has_its_numbers_filled_in) {
  BOOST_TEST(filled("{seats} seats, {{x}}, {max(latency) / 3:.1f}, {1 / 8:.1%}") == "146 seats, {x}, 3.3, 12.5%");
  BOOST_TEST(filled("{1092.09} {8.531} {0.012345} {-1234567} {inf} {-0.01:.1f}") ==
             "1,092 8.53 0.0123 −1,234,567 ∞ 0.0");
  BOOST_TEST(filled("{1 / 0:.1f} {if(true, 'a:b')}") == "n/a a:b");
  BOOST_TEST(refuses([] { filled("one\ntwo {seats\n} {nothing}"); }, "study.toml:9: unknown column 'nothing'"));
  BOOST_TEST(refuses([] { filled("{seats:d}"); }, "'d' is not a format"));
  BOOST_TEST(refuses([] { filled("{seats"); }, "a { is never closed"));
}

BOOST_AUTO_TEST_SUITE_END()
