#pragma once
// An order of eviction by two measures, each scaled to run from 0 to 1 over the candidates. The scales move with every
// change, so no key stays put and NodeOrder cannot keep it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <serve/policy/blocks/node_order.hpp>

namespace serve {

/// Finds the node with the least `scaled(x) + weight * scaled(y)`.
///
/// Of the nodes with one y, only that with the least x can come first. Those meet in a kinetic tournament (Basch,
/// Guibas and Hershberger, 1997): the order is that of `x + slope * y` for some slope, and each match records the
/// slopes over which all results below it stand. Only the others are played again. So a change costs about O(log n)
/// whether y has few values, or so many that its scale drifts slowly.
class BlendedOrder {
 public:
  /// Among equals, the lowest `turn` goes first.
  void update(const Prefix& node, double x, double y, std::uint64_t turn) {
    erase(node);
    const std::size_t leaf = leaf_of(y);
    Peers& peers = peers_[leaf];
    places_[node] = {leaf, y, peers.emplace_hint(peers.end(), x, turn, &node)};
    enter(leaf, y);
  }

  void erase(const Prefix& node) {
    const std::optional<Place> place = std::exchange(places_[node], std::nullopt);
    if (!place) return;
    peers_[place->leaf].erase(place->among_peers);
    enter(place->leaf, place->y);
  }

  /// Null if there is none.
  const Prefix* first(double weight) {
    if (matches_.empty()) return nullptr;
    refresh_ranges(1);
    const double x_width = matches_[1].x.width();
    const double y_width = matches_[1].y.width();
    // Where all have one x, any slope above 0 gives the order of y.
    play(1, y_width > 0 ? weight * (x_width > 0 ? x_width : y_width) / y_width : 0);
    return matches_[1].winner.node;
  }

 private:
  static constexpr double infinity = std::numeric_limits<double>::infinity();
  static constexpr double rounding = 1e-12;
  static constexpr double least_slope = std::numeric_limits<double>::min();

  /// The nodes of one y, by x and then by turn.
  using Peers = std::set<std::tuple<double, std::uint64_t, const Prefix*>>;

  struct Place {
    std::size_t leaf;
    double y;
    Peers::iterator among_peers;
  };

  struct Range {
    double low = infinity;
    double high = -infinity;

    double width() const { return high - low; }
    Range with(Range other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
    Range within(Range other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
    bool holds(double value) const { return low <= value && value <= high; }
  };

  struct Player {
    const Prefix* node = nullptr;
    double x = 0;
    double y = 0;
    std::uint64_t turn = 0;
  };

  struct Match {
    Player winner;
    Range x;  ///< Over all the players below it, as is the next.
    Range y;
    Range slopes{-infinity, infinity};
    bool ranges_are_stale = false;
  };

  std::size_t leaves() const { return matches_.size() / 2; }

  void double_leaves() {
    std::vector<Match> larger(std::max<std::size_t>(2, 2 * matches_.size()));
    std::fill_n(larger.begin(), larger.size() / 2, Match{.slopes = {}, .ranges_are_stale = true});
    std::copy(matches_.begin() + leaves(), matches_.end(), larger.begin() + larger.size() / 2);
    matches_ = std::move(larger);
  }

  std::size_t leaf_of(double y) {
    if (const auto known = leaves_by_y_.find(y); known != leaves_by_y_.end()) return known->second;
    if (spare_leaves_.empty()) {
      if (peers_.size() == leaves()) double_leaves();
      spare_leaves_.push_back(peers_.size());
      peers_.emplace_back();
    }
    const std::size_t leaf = leaves_by_y_[y] = spare_leaves_.back();
    spare_leaves_.pop_back();
    return leaf;
  }

  /// Brings a leaf of the tournament up to date with its peers.
  void enter(std::size_t leaf, double y) {
    std::size_t at = leaves() + leaf;
    if (peers_[leaf].empty()) {
      matches_[at] = {};
      leaves_by_y_.erase(y);
      spare_leaves_.push_back(leaf);
    } else {
      const auto& [x, turn, node] = *peers_[leaf].begin();
      matches_[at] = {.winner = {node, x, y, turn}, .x = {x, std::get<0>(*peers_[leaf].rbegin())}, .y = {y, y}};
    }
    for (at /= 2; at > 0 && !matches_[at].ranges_are_stale; at /= 2) {
      matches_[at].slopes = {};
      matches_[at].ranges_are_stale = true;
    }
  }

  void refresh_ranges(std::size_t at) {
    Match& match = matches_[at];
    if (!match.ranges_are_stale) return;
    refresh_ranges(2 * at);
    refresh_ranges(2 * at + 1);
    match.x = matches_[2 * at].x.with(matches_[2 * at + 1].x);
    match.y = matches_[2 * at].y.with(matches_[2 * at + 1].y);
    match.ranges_are_stale = false;
  }

  void play(std::size_t at, double slope) {
    Match& match = matches_[at];
    if (match.slopes.holds(slope)) return;
    play(2 * at, slope);
    play(2 * at + 1, slope);
    const Player& left = matches_[2 * at].winner;
    const Player& right = matches_[2 * at + 1].winner;
    match.slopes = matches_[2 * at].slopes.within(matches_[2 * at + 1].slopes);
    match.winner = left.node != nullptr ? left : right;
    if (left.node == nullptr || right.node == nullptr) return;

    const double lead = (right.x - left.x) + slope * (right.y - left.y);
    const double crossing = left.y == right.y ? infinity : (right.x - left.x) / (left.y - right.y);
    // The scaling makes exact ties common, as between the two ends of both ranges, and the slope has been rounded.
    const Range tie{crossing * (1 - rounding), crossing * (1 + rounding)};
    const bool is_tie = lead == 0 || tie.holds(slope);
    if (is_tie ? right.turn < left.turn : lead < 0) match.winner = right;

    if (is_tie && left.y != right.y) {
      match.slopes = {slope, slope};
    } else if (crossing > slope) {
      match.slopes.high = std::min(match.slopes.high, crossing * (1 - 2 * rounding));
    } else {
      match.slopes.low = std::max(match.slopes.low, crossing == 0 ? least_slope : crossing * (1 + 2 * rounding));
    }
  }

  /// A complete binary tree: 1 is the final, the children of n are 2n and 2n + 1, and the second half are the leaves.
  std::vector<Match> matches_;
  std::vector<Peers> peers_;  ///< By leaf.
  std::unordered_map<double, std::size_t> leaves_by_y_;
  std::vector<std::size_t> spare_leaves_;
  ByNode<std::optional<Place>> places_;
};

}  // namespace serve
