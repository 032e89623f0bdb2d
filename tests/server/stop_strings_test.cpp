#include <random>

#include "tests/support/support.hpp"
#include "tools/server/choice_text.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(stop_strings)

/// The definition: the shortest beginning of the text that ends in a stop string, less the longest such string.
std::string cut_at_stop(const std::string& text, const std::vector<std::string>& stops, bool keep) {
  for (std::size_t end = 1; end <= text.size(); ++end) {
    for (std::size_t start = 0; start < end; ++start) {
      if (std::ranges::count(stops, text.substr(start, end - start)) > 0) return text.substr(0, keep ? end : start);
    }
  }
  return text;
}

BOOST_AUTO_TEST_CASE(the_text_does_not_depend_on_how_it_is_cut_into_tokens) {
  std::mt19937 random(11);
  const auto word = [&](unsigned shortest, unsigned longest) {
    std::string letters(shortest + random() % (longest - shortest + 1), ' ');
    std::ranges::generate(letters, [&] { return "abc"[random() % 3]; });
    return letters;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const std::vector<std::string> stops{word(2, 6), word(3, 6), word(1, 8)};
    const bool keep = trial % 2 == 0;
    detail::StopFilter filter(stops, keep);
    std::string text;
    std::string sent;
    for (int token = 0; token < 8; ++token) {
      const std::string piece = word(0, 4);
      text += piece;
      sent += filter.push(piece);
    }
    BOOST_TEST_REQUIRE(sent + filter.flush() == cut_at_stop(text, stops, keep));
  }
}

BOOST_AUTO_TEST_CASE(only_what_may_begin_a_stop_string_is_held_back) {
  const std::vector<std::string> stops{"\n\nUser:"};
  detail::StopFilter filter(stops, false);
  BOOST_TEST(filter.push("Yes.\n") == "Yes.");
  BOOST_TEST(filter.push("\nUs").empty());
  BOOST_TEST(filter.push("ually") == "\n\nUsually");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
