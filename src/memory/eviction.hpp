#pragma once
// What all tiers do alike with their views of the tree.

#include <serve/memory/prefix_tree.hpp>

namespace serve::detail {

struct Victim {
  PrefixNode& node;
  std::int64_t pages;  ///< How many of its last ones go, with its state.
};

/// Asks a tier's eviction order once, and holds it to the rules. Something must be evictable.
Victim choose_victim(const Wiring::Hook<Eviction(const Shortage&)>& order, Bytes shortage, PrefixTree& tree, Tier tier,
                     Bytes page, Moment& moment);

/// Gives a blank view what `lower` has of its node's first `cut` tokens.
void split_view(Prefix& upper, Prefix& lower, Tokens cut, Tokens block_size);

}  // namespace serve::detail
