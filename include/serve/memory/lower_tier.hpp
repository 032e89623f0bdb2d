#pragma once
// The host's memory or the disk, as a budget of bytes for entries of the prefix tree. It only counts, and keeps its
// eviction order informed.

#include <serve/memory/prefix_tree.hpp>

namespace serve::detail {

/// What a hold on a stretch of a path keeps from eviction.
enum class Keeps { pages, pages_and_last_state };

class LowerTier {
 public:
  /// `parts` must have an eviction order.
  LowerTier(Tier tier, const TierSizes& sizes, Tokens block_size, const Wiring::Lower& parts, PrefixTree& tree,
            Moment& moment, EvictionNotice notice);
  LowerTier(const LowerTier&) = delete;
  LowerTier& operator=(const LowerTier&) = delete;

  Tier tier() const { return tier_; }
  Bytes used() const { return used_; }
  Bytes free() const { return sizes_.capacity - used_; }
  TierUse use() const { return {held_, used_ - held_}; }

  /// Evicts until `bytes` are free, or nothing more can go. Says which.
  bool make_room(Bytes bytes);
  /// For what a swapped request shares with nobody. Negative gives it back.
  void set_aside(Bytes bytes);

  // There must be room for these two.
  void lengthen(PrefixNode& node, Tokens length, const Request& request);
  void add_state(PrefixNode& node);
  /// Frees a node's state and so many of its last pages, whether or not it is evictable.
  void drop(PrefixNode& node, std::int64_t pages);

  /// For the nodes on the way to `tip` that end after the position `from`, whether or not the tier has them yet.
  void hold(PrefixNode& tip, Tokens from, Keeps keeps) { add_holders(tip, from, keeps, +1); }
  /// `tip` may be gone afterwards.
  void let_go(PrefixNode& tip, Tokens from, Keeps keeps);

  // Each counts as a use of the deepest node that the tier has on the way to `tip`.
  void touch(PrefixNode& tip);
  void admitted(Occupant& request, const Match& match);
  void released(const Occupant& request);

  /// For the tree, once it has cut a node in two.
  void split(PrefixNode& upper, PrefixNode& lower);

 private:
  TierEntry* deepest(PrefixNode& tip) const;
  void add_holders(PrefixNode& tip, Tokens from, Keeps keeps, int change);
  void count(const TierEntry& entry, int sign);
  void mark_used(TierEntry& entry);
  /// Tells the order of an entry that is evictable, or was.
  void changed(TierEntry& entry);

  Tier tier_;
  TierSizes sizes_;
  Tokens block_size_;
  const Wiring::Lower& parts_;
  PrefixTree& tree_;
  Moment& moment_;
  EvictionNotice notice_;
  Bytes used_ = 0;
  Bytes held_ = 0;
  std::int64_t evictable_ = 0;  ///< Entries.
  std::uint64_t uses_ = 0;
};

}  // namespace serve::detail
