// The fuzzers' corpus, in any build. A file whose name begins with `bad-` has to be refused, and any other accepted.

#include <fstream>
#include <iterator>
#include <map>
#include <regex>

#include <serve/core/random.hpp>

#include "tests/fuzz/parsers.hpp"
#include "tests/support/support.hpp"

BOOST_AUTO_TEST_SUITE(corpus)

using namespace serve::test;

std::map<std::string, std::string> corpus_of(const FuzzedParser& parser) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(source_path("tests/fuzz/corpus") / parser.name)) {
    std::ifstream stream(entry.path(), std::ios::binary);
    files[entry.path().filename()].assign(std::istreambuf_iterator<char>(stream), {});
  }
  return files;
}

BOOST_AUTO_TEST_CASE(each_file_is_accepted_or_refused_as_its_name_says) {
  for (const FuzzedParser& parser : fuzzed_parsers()) {
    const ScratchFolder scratch;
    BOOST_TEST(!corpus_of(parser).empty());
    for (const auto& [name, bytes] : corpus_of(parser)) {
      BOOST_TEST_CONTEXT(parser.name << "/" << name) {
        BOOST_TEST(parser.accepts(bytes, scratch.path()) == !name.starts_with("bad-"));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_damaged_file_is_at_worst_refused) {
  constexpr int damages = 60;
  for (const FuzzedParser& parser : fuzzed_parsers()) {
    const ScratchFolder scratch;
    for (const auto& [name, bytes] : corpus_of(parser)) {
      for (int seed = 0; seed < damages; ++seed) {
        const auto place = [&, size = bytes.size()](int draw) { return serve::random_below(seed, draw, size); };
        // Up to 8 bytes give way to up to 8 from elsewhere in the file.
        const std::string damaged = std::string(bytes).replace(place(0), place(1) % 9, bytes, place(2), place(3) % 9);
        BOOST_TEST_CONTEXT(parser.name << "/" << name << ", seed " << seed) {
          BOOST_CHECK_NO_THROW(parser.accepts(damaged, scratch.path()));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(any_number_may_be_extreme) {
  const std::regex a_number("[0-9][0-9.]*");
  for (const FuzzedParser& parser : fuzzed_parsers()) {
    const ScratchFolder scratch;
    for (const auto& [name, bytes] : corpus_of(parser)) {
      for (auto found = std::sregex_iterator(bytes.begin(), bytes.end(), a_number); found != std::sregex_iterator();
           ++found) {
        for (const char* extreme : {"0", "-1", "1e-320", "2147483647", "9223372036854775807", "1e308"}) {
          const std::string changed = std::string(bytes).replace(found->position(), found->length(), extreme);
          BOOST_TEST_CONTEXT(parser.name << "/" << name << " with " << extreme << " at " << found->position()) {
            BOOST_CHECK_NO_THROW(parser.accepts(changed, scratch.path()));
          }
        }
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
