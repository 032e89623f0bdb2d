#pragma once
// Pages and states of their true sizes, from one budget, with a radix tree for prefix reuse.

#include <map>
#include <optional>
#include <set>
#include <vector>

#include <serve/memory/layout.hpp>
#include <serve/memory/pool.hpp>
#include <serve/memory/prefix_tree.hpp>

namespace serve::detail {

class NativeLayout final : public Layout {
 public:
  NativeLayout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment);

  Bytes capacity() const override { return sizes_.budget; }
  Bytes page() const override { return sizes_.page; }
  Bytes slot() const override { return sizes_.slot; }
  Bytes saved_state() const override { return sizes_.saved_state; }
  PoolUse use() const override;

  PrefixTree& tree() override { return tree_; }
  Match probe(Occupant& waiting) override;
  Bytes need(const Occupant& waiting, const Reuse& match, Tokens total) const override;
  bool admit(Occupant& waiting, const Reuse& match, Tokens total) override;
  bool grow(Occupant& resident, Tokens total) override;
  void adopt(Occupant& resident, Tokens tokens, bool state) override;
  bool can_rehouse(const Occupant& resident, Tokens total) const override;
  void rehouse(Occupant& resident, Tokens total) override;
  bool reserve_checkpoint(Occupant& resident) override;
  bool save_windows(Occupant& resident, Tokens position) override;
  std::optional<SavedStateId> state_to_restore(const Occupant& resident) const override;
  void commit(Occupant& resident) override;
  void release(Occupant& resident) override;
  PrefixNode* pin(const Occupant& resident, PinKey key, PinListener on_end) override;
  void move_pin(PinKey key, Time until) override;
  void unpin(PinKey key, HoldEnd why) override;
  bool unpin_one(Time limit) override;
  void evict_all() override { make_room(available()); }
  void collect(Vacated& vacated) override { pool_.collect(vacated); }

  // For the vllm layout, which keeps the same tree over blocks of its own.

  struct Evicted {
    std::vector<PageId> pages;
    std::optional<SavedStateId> state;
  };

  /// Whether admission would take room for a saved state, be it one that nobody holds or one that is to be loaded.
  bool takes_state(const Reuse& match) const;
  /// Makes a resident's whole pages among its first `tokens` reusable.
  void publish(Occupant& resident, Tokens tokens);
  /// After a step: the resident is done with the state that it resumed from, and hands over the one that it saved.
  void settle_states(Holding& holding);
  /// The node of a resident's path that ends at `position`; null if it has not published so much.
  PrefixNode* node_ending_at(const Occupant& resident, Tokens position);
  /// Where a pin on the resident's work would end; null if nothing of it is reusable.
  PrefixNode* node_to_pin(const Occupant& resident) const;
  void pin_node(PrefixNode& node, PinKey key, PinListener on_end);
  /// Asks the policy once, and carries its answer out. Something must be evictable. The record is good until the next.
  const Evicted& evict_for(Bytes shortage);

 private:
  struct Pin {
    PrefixNode* node;
    PinListener on_end;
  };

  bool hybrid() const { return sizes_.slot > 0; }
  bool reuses_prefixes() const { return !wiring_->evictions.empty(); }
  std::int64_t pages_for(Tokens tokens) const { return ceil_div(tokens, sizes_.block_size); }

  /// Has a request that is being admitted start from the end of `node`.
  void reuse(Occupant& waiting, PrefixNode& node, bool resumes);
  void resume_from_tip(Holding& holding);
  void release_pages(const Occupant& resident);
  void end_resumption(Holding& holding);
  /// Evicts until `bytes` are free. They must be available.
  void make_room(Bytes bytes);

  PoolSizes sizes_;
  const Wiring* wiring_;
  Moment* moment_;
  Pool pool_;
  PrefixTree tree_;
  std::map<PinKey, Pin> pins_;
  std::set<std::pair<PrefixId, PinKey>> pins_by_node_;
  Evicted evicted_;
};

}  // namespace serve::detail
