#pragma once
// What each node of the prefix tree is worth to the next turn of an agent, and an eviction order by that for any tier.

#include <unordered_map>
#include <utility>

#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/cache.hpp>

namespace serve {

/// An engine has one, through Setup::shared. Its policy fills in the notes, and the orders of all tiers go by them.
class ResumeValues {
 public:
  struct Note {
    Time recency;                     ///< Its last use, less a penalty for how long the next may take.
    bool is_past_last_state = false;  ///< No turn can resume from its pages.
    bool is_superseded = false;       ///< Its state's agent has saved later ones.
    std::uint64_t saved_by = 0;       ///< A hash of that agent, or 0.
    RequestId used_by{-1};            ///< The last request to have it on its path.
  };

  /// The lowest goes first.
  enum class Use { none, copy, resumable, awaited };
  using Key = std::pair<Use, Time>;

  ByTier<bool> keeps_copies;  ///< Whether it values what a faster one has too.

  std::unordered_map<RequestId, Time> queued;  ///< The turns whose next is waiting, and since when.

  Note& operator[](const Prefix& node) { return notes_[node]; }

  Key key(const Prefix& node, Tier tier) {
    const Note& note = notes_[node];
    if (node.has_state ? note.is_superseded : note.is_past_last_state) return {Use::none, note.recency};
    for (const Tier faster : all_tiers) {
      const Prefix* twin = faster < tier && !keeps_copies[tier] ? views_[faster][node] : nullptr;
      // The most recent will stay longest where it is.
      if (twin != nullptr && twin->length >= node.length && (twin->has_state || !node.has_state)) {
        return {Use::copy, latest_first(note.recency)};
      }
    }
    return worth(note);
  }

  /// As the only copy.
  Key worth(const Note& note) const {
    const auto turn = queued.find(note.used_by);
    return turn != queued.end() ? Key{Use::awaited, latest_first(turn->second)} : Key{Use::resumable, note.recency};
  }

  /// What a tier would evict next; null if it can evict nothing. A key that has risen is only noticed here.
  const Prefix* first(Tier tier) {
    const Prefix* node = nullptr;
    while (node != orders_[tier].first()) {
      node = orders_[tier].first();
      rank(*node, tier);
    }
    return node;
  }

  /// After a node's note has changed.
  void rank_everywhere(const Prefix& node) {
    for (const Tier tier : all_tiers) {
      if (const Prefix* view = views_[tier][node]) rank(*view, tier);
    }
  }

  void rank(const Prefix& node, Tier tier) {
    views_[tier][node] = &node;
    orders_[tier].update(node, [&] { return key(node, tier); });
  }

  void forget(const Prefix& node, Tier tier) {
    views_[tier][node] = nullptr;
    orders_[tier].erase(node);
  }

 private:
  static Time latest_first(Time time) { return Time{} - time.time_since_epoch(); }

  ByNode<Note> notes_;
  ByTier<ByNode<const Prefix*>> views_;
  ByTier<NodeOrder<Key>> orders_;
};

class ByResumeValue {
 public:
  using Events = Listen<PrefixInserted, PrefixSplit, PrefixChanged, PrefixEvicted>;

  void start(Setup& setup) {
    values_ = &setup.shared<ResumeValues>();
    tier_ = setup.tier;
  }

  Eviction evict(const Shortage& /*shortage*/) const { return Eviction::enough_of(*values_->first(tier_)); }

  void on(const PrefixInserted& event) const { values_->rank(event.node, tier_); }
  void on(const PrefixSplit& event) const {
    const ResumeValues::Note lower = (*values_)[event.lower];
    (*values_)[event.upper] = {lower.recency, lower.is_past_last_state, false, 0, lower.used_by};
    values_->rank(event.upper, tier_);
  }
  void on(const PrefixChanged& event) const { values_->rank(event.node, tier_); }
  void on(const PrefixEvicted& event) const { values_->forget(event.node, tier_); }

 private:
  ResumeValues* values_ = nullptr;
  Tier tier_ = Tier::device;
};

}  // namespace serve
