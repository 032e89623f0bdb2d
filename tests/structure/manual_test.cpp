// The manual stays short, and its code is code that the build compiles. `./dev docs` checks its links.

#include <iterator>
#include <sstream>

#include <serve/core/version.hpp>

#include "tests/structure/sources.hpp"

BOOST_AUTO_TEST_SUITE(manual)

using namespace serve::test;

/// Every stretch of `text` between `open` and `close`.
std::vector<std::string> stretches(const std::string& text, std::string_view open, std::string_view close) {
  std::vector<std::string> found;
  for (auto at = text.find(open); at != std::string::npos; at = text.find(open, at)) {
    const std::size_t first = at + open.size();
    at = text.find(close, first);
    found.push_back(text.substr(first, at - first));
  }
  return found;
}

std::vector<std::string> pages() {
  std::vector<std::string> all = files_below("docs", ".md");
  all.emplace_back("README.md");
  return all;
}

BOOST_AUTO_TEST_CASE(its_code_is_quoted_from_the_examples) {
  std::string compiled;
  for (const std::string& file : files_below("examples", "pp")) {
    compiled += source_text(file);
  }
  int blocks = 0;
  for (const std::string& page : pages()) {
    for (const std::string& block : stretches(source_text(page), "```cpp\n", "```")) {
      BOOST_TEST(compiled.find(block) != std::string::npos, page << " has code that is in no example:\n" << block);
      ++blocks;
    }
  }
  BOOST_TEST(blocks >= 13);
}

BOOST_AUTO_TEST_CASE(it_can_be_read_in_an_hour) {
  std::ptrdiff_t words = 0;
  for (const std::string& page : pages()) {
    std::istringstream text(source_text(page));
    words += std::distance(std::istream_iterator<std::string>(text), {});
  }
  BOOST_TEST(pages().size() <= 16);
  BOOST_TEST(words <= 22000);
}

BOOST_AUTO_TEST_CASE(the_citation_is_of_this_release) {
  BOOST_TEST(contains(source_text("CITATION.cff"), "\nversion: " + std::string(serve::version()) + "\n"));
}

BOOST_AUTO_TEST_SUITE_END()
