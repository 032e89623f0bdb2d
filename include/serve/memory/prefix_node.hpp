#pragma once
// A node of the one prefix tree, with what each tier has of it.
//
// A tier has a node's first pages, and the state at its end only with all of them. The device has a node only with all
// before it. A lower tier need not, so a node may be in no tier at all while its descendants are in some.

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <serve/core/tiers.hpp>
#include <serve/memory/text.hpp>
#include <serve/policy/prefix.hpp>

namespace serve::detail {

/// The bytes of a page or a state outside the pool. `sim` has none.
using Parcel = std::shared_ptr<struct Stored>;

/// What a lower tier has of a node. Its holders are copies under way and swapped requests, and hold only this node.
struct TierEntry : Prefix {
  std::vector<Parcel> pages;
  Parcel state;
  Time ready;                           ///< When the last copy to it ends.
  Tokens prefetched_from = all_tokens;  ///< The position from which that copy brings pages from the disk.
  bool was_evictable = false;           ///< When the tier's order was last told of it.
};

/// As a Prefix, it is what the device has.
struct PrefixNode : Prefix {
  PrefixNode* above = nullptr;               ///< `parent`, for those who may change it.
  int branches = 0;                          ///< Its children, in whatever tier.
  mutable PrefixNode* last_found = nullptr;  ///< One of them, which spares most look-ups their hash.
  std::uint64_t edge_key = 0;
  std::uint64_t serial = 0;  ///< Unlike its id, never used again.
  Text text;
  PageKey key_before{};
  std::string salt;  ///< Only in a child of the root.

  std::vector<PageId> pages;
  SavedStateId state{};
  /// While it is offered to a tier policy: the layout keeps a state for its end outside the tree.
  bool has_loose_state = false;
  Time ready;                                                        ///< When the last load into it ends.
  Time read_until;                                                   ///< When the last copy out of it ends.
  std::unique_ptr<std::array<TierEntry, lower_tiers.size()>> below;  ///< If the engine has a lower tier.

  Tokens text_end() const { return start + text.size(); }
  TierEntry& entry(Tier lower) const { return (*below)[number(lower) - 1]; }
  const Prefix& in(Tier tier) const { return tier == Tier::device ? static_cast<const Prefix&>(*this) : entry(tier); }
  bool has_state_in(Tier tier) const { return in(tier).has_state || (tier == Tier::device && has_loose_state); }
  /// Brings the keys of `view`, which is one of its three, up to that view's length.
  void fill_keys(Prefix& view, Tokens block_size) const;
};

/// How far a text has been found in the tree, in whatever tier. The next search goes on from there.
struct Trail {
  PrefixNode* node = nullptr;  ///< In which it ends.
  std::uint64_t serial = 0;
  Tokens tokens = 0;
};

/// The node of the path to `tip` in which its first `tokens` end; the root if that is 0.
inline PrefixNode& node_at(PrefixNode& tip, Tokens tokens) {
  PrefixNode* node = &tip;
  while (node->above != nullptr && node->start >= tokens) {
    node = node->above;
  }
  return *node;
}

}  // namespace serve::detail
