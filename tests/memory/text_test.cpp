// A text of runs does what a plain list of its ids does.

#include <serve/core/random.hpp>
#include <serve/memory/text.hpp>

#include "tests/support/support.hpp"

BOOST_AUTO_TEST_SUITE(text)

using namespace serve;
using detail::Text;
using Ids = std::vector<TokenId>;

constexpr int vocabulary = 3;  // So that different runs often have the same ids.

Ids spelled(const Text& text) {
  Ids ids(text.size());
  text.spell(0, ids);
  return ids;
}

BOOST_AUTO_TEST_CASE(cutting_joining_comparing_and_hashing) {
  std::uint64_t draws = 0;
  const auto below = [&](Tokens count) { return static_cast<Tokens>(random_below(1, draws++, count)); };
  for (int round = 0; round < 2000; ++round) {
    Prompt prompt;
    for (Tokens stretches = 1 + below(4); stretches > 0; --stretches) {
      prompt.append_made_up(below(2), 1 + below(9), below(3));
    }
    const Text made_up(prompt, vocabulary);
    const Ids ids = spelled(made_up);
    const Tokens from = below(made_up.size());
    const Tokens to = from + 1 + below(made_up.size() - from);
    Ids expected(ids.begin() + from, ids.begin() + to);

    Text mixed = made_up.slice(from, to);
    mixed.append(std::span(ids).subspan(to));
    mixed.append(made_up, 0, to);
    expected.insert(expected.end(), ids.begin() + to, ids.end());
    expected.insert(expected.end(), ids.begin(), ids.begin() + to);
    expected.resize(1 + below(std::ssize(expected)));
    mixed.truncate(std::ssize(expected));
    BOOST_TEST_REQUIRE(spelled(mixed) == expected);

    const Tokens start = below(2) == 0 ? from : below(made_up.size());
    const Tokens most = std::min(mixed.size(), made_up.size() - start);
    const Tokens common =
        std::mismatch(expected.begin(), expected.begin() + most, ids.begin() + start).first - expected.begin();
    BOOST_TEST_REQUIRE(mixed.common_length(0, made_up, start, most) == common);
    BOOST_TEST_REQUIRE((mixed.hash(0, most) == made_up.hash(start, most)) == (common == most));
  }
}

BOOST_AUTO_TEST_SUITE_END()
