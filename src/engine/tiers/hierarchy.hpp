#pragma once
// The lower tiers together: copies of the prefix tree's nodes among them and to and from the device.
//
// A copy holds what it reads and writes in a lower tier until it ends. It holds nothing on the device, so that whatever
// a scheduler counts as available is: if its source is evicted, whoever is given that memory waits instead.

#include <optional>

#include <serve/memory/lower_tier.hpp>

#include "src/engine/tiers/carrier.hpp"
#include "src/engine/tiers/links.hpp"

namespace serve::detail {

/// What is to be copied of a node or a path, and why.
struct CopyOrder {
  Tier to = Tier::host;
  Tokens end = all_tokens;  ///< A position.
  bool with_state = false;  ///< That at `end`, for a path.
  Transfer::Purpose purpose = Transfer::Purpose::offload;
  const Request* request = nullptr;
};

/// What a load brings to the device, found before any of the pool is taken for it.
struct Cargo {
  struct Piece {
    Tier from;
    Tokens start;
    Tokens end;
    bool has_state = false;
    Time ready;                           ///< When its tier has it.
    Tokens prefetched_from = all_tokens;  ///< From this position on, it is still on its way there from the disk.
  };

  std::vector<Piece> pieces;
  std::vector<Parcel> pages;  ///< On a real back end, as is the next.
  Parcel state;
};

class Hierarchy {
 public:
  Hierarchy(const EngineConfig& config, Moment& moment, const Wiring& wiring, Layout& pool, Backend* backend);
  Hierarchy(const Hierarchy&) = delete;
  Hierarchy& operator=(const Hierarchy&) = delete;

  /// Null if the engine has no such tier.
  LowerTier* find(Tier tier) const { return lower_[tier].get(); }
  std::span<LowerTier* const> tiers() const { return present_; }
  TierUse use(Tier tier) const;
  Links& links() { return links_; }
  Carrier* carrier() { return carrier_ ? &*carrier_ : nullptr; }  ///< Null without tensors.

  /// Lets go of what the copies that have ended were holding.
  void land();
  /// Asks the tier policy about a node.
  void offer(PrefixNode& node, Tier from, Offload::Occasion occasion, const Request* request, Tokens end);
  /// Copies what a lower tier lacks of a node, from whichever others have it. Says whether it now has it all.
  bool copy(PrefixNode& node, const CopyOrder& order);
  /// The same for the nodes on the way to `tip` that end after the position `from`, up to the first that fails.
  bool copy_path(PrefixNode& tip, Tokens from, const CopyOrder& order);

  /// What the tiers have of a waiting request whose trail is up to date. It extends the match's known path.
  Hit hit(const Occupant& waiting, Match& on_device) const;
  /// The pages from `start` to `end` on the way to `tip`, and perhaps the state there. Nothing if the disk has lost
  /// any, whose node it then no longer has.
  std::optional<Cargo> gather(PrefixNode& tip, Tokens start, Tokens end, bool with_state);

  // In every lower tier. `from` has to be where a node starts.
  void hold(PrefixNode& tip, Tokens from);
  void let_go(PrefixNode& tip, Tokens from);
  void hold_until(Time end, PrefixNode& tip, Tokens from, Tier tier);

  /// Empties the tiers above `kept`, which gets what they had; or all.
  void empty_above(std::optional<Tier> kept);
  Bytes free_on_device() const { return pool_.available() - pool_.use().cached; }

 private:
  friend class serve::Tiers;  // Its public face.

  struct Held {
    PrefixNode* tip;
    Tokens from;
    Tier tier;
  };

  void on_eviction(PrefixNode& node, Tier tier, std::int64_t pages);
  void copy_from(PrefixNode& node, Tier from, Tokens length, const CopyOrder& order);
  /// Adds raw parcels of a tier's pages of a node, and of its state. False if the disk has lost any.
  bool take_parcels(PrefixNode& node, const Cargo::Piece& piece, Cargo& cargo);
  /// The nodes on the way to `tip` that end after `from`, the deepest last.
  static std::vector<PrefixNode*> path_to(PrefixNode& tip, Tokens from);

  const EngineConfig& config_;
  Moment& moment_;
  const Wiring::Offloading* policy_;
  Layout& pool_;
  Links links_;
  std::optional<Carrier> carrier_;
  ByTier<std::unique_ptr<LowerTier>> lower_;
  std::vector<LowerTier*> present_;
  std::multimap<Time, Held> held_;
  const PrefixNode* leaving_host_ = nullptr;
  Time host_drained_;  ///< When the last copy of what the host has evicted ends.
  /// Set while tiers are being emptied: where all goes in place of the policy's choice, or the device for nowhere.
  std::optional<Tier> emptying_to_;
};

}  // namespace serve::detail
