#include <array>
#include <optional>

#include <serve/core/random.hpp>
#include <serve/memory/edge_table.hpp>

#include "tests/support/support.hpp"

BOOST_AUTO_TEST_SUITE(edge_table)

using namespace serve;
using namespace serve::detail;

// Few keys, all near the end of the array, so that they collide and their runs wrap around.
BOOST_AUTO_TEST_CASE(an_edge_table_finds_what_is_in_it_and_nothing_else) {
  std::array<std::optional<std::uint64_t>, 100> key_of_node;
  EdgeTable<std::optional<std::uint64_t>> table;
  const auto key_for = [](std::size_t node) { return std::uint64_t{3} - node % 23; };
  for (std::uint64_t move = 0; move < 2000; ++move) {
    const std::size_t chosen = random_below(1, move, key_of_node.size());
    if (key_of_node[chosen]) {
      table.erase(key_for(chosen), key_of_node[chosen]);
      key_of_node[chosen].reset();
    } else {
      key_of_node[chosen] = key_for(chosen);
      table.insert(key_for(chosen), key_of_node[chosen]);
    }
    for (std::size_t node = 0; node < key_of_node.size(); ++node) {
      const auto* found = table.find(key_for(node), [&](const auto& one) { return &one == &key_of_node[node]; });
      BOOST_REQUIRE_EQUAL(found != nullptr, key_of_node[node].has_value());
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
