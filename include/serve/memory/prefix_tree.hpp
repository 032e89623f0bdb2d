#pragma once
// A radix tree of whole pages, with recurrent states at some nodes' ends. It owns the pages and states in it.
// Tokens are compared, and hashes only find candidates, so a collision can never serve another prompt's keys.

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <serve/memory/edge_table.hpp>
#include <serve/memory/layout.hpp>
#include <serve/memory/pool.hpp>
#include <serve/policy/prefix.hpp>
#include <serve/policy/wiring.hpp>

namespace serve::detail {

struct PrefixNode : Prefix {
  PrefixNode* above = nullptr;  ///< `parent`, for those who may change it.
  std::uint64_t edge_key = 0;
  std::vector<TokenId> tokens;
  std::vector<PageId> pages;
  SavedStateId state{};
  std::string salt;  ///< Only in a child of the root.
};

/// The keys of a text's whole pages.
std::vector<PageKey> page_keys(std::span<const TokenId> text, std::string_view salt, Tokens block_size);

class PrefixTree {
 public:
  PrefixTree(Tokens block_size, Pool& pool, const Listeners& listeners, const Moment& moment);

  PrefixNode& root() { return nodes_.front(); }
  /// Null if no such node is in the tree.
  PrefixNode* find(PrefixId id);
  std::int64_t unheld_pages() const { return unheld_pages_; }
  std::int64_t unheld_states() const { return unheld_states_; }

  /// How much of `text` is cached. With `needs_state`, what is reusable ends at the deepest state on the way.
  Match match(std::span<const TokenId> text, std::string_view salt, bool needs_state) const;

  /// The node that ends at `position`, which is within `node`. A split leaves the old node as the lower half, so that
  /// whoever holds it still holds the same tokens.
  PrefixNode& cut_at(PrefixNode& node, Tokens position);

  /// Takes in a resident's whole pages up to `end`, and has it hold them. Where the tree has the same tokens already,
  /// the resident's pages are freed and it shares the tree's.
  void publish(Occupant& resident, Tokens end);
  /// Has a resident let go of what it has published beyond `end`, which stays in the tree.
  void withdraw(Occupant& resident, Tokens end);

  /// Takes over a saved state for the end of `node`.
  void attach_state(PrefixNode& node, SavedStateId state);

  // Holding a node holds the pages of every node on the way to it.
  void hold(PrefixNode& tip);
  void let_go(PrefixNode& tip);
  void hold_state(PrefixNode& node);
  void let_go_of_state(PrefixNode& node);
  void touch(PrefixNode& node);

  void drop_state(PrefixNode& node);
  /// Frees a leaf's last pages and its state, and the leaf itself if no page is left.
  void drop_tail(PrefixNode& leaf, std::int64_t pages);

 private:
  std::uint64_t edge_key(const PrefixNode& parent, const TokenId* page, std::string_view salt) const;
  PrefixNode* child(const PrefixNode& parent, const TokenId* page, std::string_view salt) const;
  /// How many of the node's tokens, in whole pages, `text` has in the same places.
  Tokens common_length(const PrefixNode& node, std::span<const TokenId> text) const;

  PrefixNode& make_node();
  void link(PrefixNode& node, PrefixNode& parent);
  void unlink(PrefixNode& node);
  void add_holder(PrefixNode& node, int change);
  /// `before` has the page before the new ones: it is the node itself, or its parent to be.
  void append(PrefixNode& node, const Prefix& before, const Occupant& resident, Tokens end) const;
  void share(Occupant& resident, PrefixNode& node);
  void changed(const PrefixNode& node) const { listeners_->send(PrefixChanged{node}); }

  Tokens block_size_;
  Pool* pool_;
  const Listeners* listeners_;
  const Moment* moment_;
  std::deque<PrefixNode> nodes_;  ///< By id; a deque, so that nodes never move.
  std::vector<PrefixNode*> spare_;
  EdgeTable<PrefixNode> edges_;  ///< Every node, by its parent and its first page.
  std::int64_t unheld_pages_ = 0;
  std::int64_t unheld_states_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace serve::detail
