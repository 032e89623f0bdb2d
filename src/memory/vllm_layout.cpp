// vLLM 0.18's pool, under any cache policy. Blocks are equal, and one is reserved. A page is reusable from the grant
// that fills it, and equal pages stay apart as copies. Free blocks wait in one queue, so the cache gives way when a
// cached block is at its head, even if blank ones stand behind.
//
// Which cached block gives way is the policy's choice. It sees the prefix tree of the native layout, which is kept here
// as an index with no limit of size. `lru` always chooses the head of the queue, and so behaves as vLLM does.
// One departure: a page whose grant is taken back is not kept, since its keys and values were never computed.

#include <algorithm>
#include <limits>
#include <list>
#include <memory_resource>
#include <optional>
#include <ranges>
#include <span>
#include <unordered_map>
#include <vector>

#include <serve/memory/layout.hpp>

#include "src/memory/native_layout.hpp"

namespace serve::detail {
namespace {

/// vLLM's blocks, and the one queue in which the free ones wait to be used again, whether they are blank or cached.
/// A blank block is only counted. One that holds a copy of a page, or a part of a saved state, has an id.
class BlockQueue {
 public:
  explicit BlockQueue(std::int64_t blocks) : blank_at_head_(blocks) {}

  std::int64_t held() const { return held_; }
  std::int64_t cached() const { return cached_; }
  int holders(BlockId id) const { return blocks_[number(id)].holders; }
  /// The copies of a page in the prefix tree, oldest first.
  std::span<const BlockId> copies(PageId page) const { return copies_[number(page)]; }

  /// Takes up to `count` blocks from the head, and returns how many. It stops where something would be lost: at a
  /// saved state, or at the last copy of a page.
  std::int64_t take_blank(std::int64_t count);
  /// How many of the next `count` blocks in a row would lose something.
  std::int64_t losses_at_head(std::int64_t count) const;
  /// Blanks a free block whose content has been evicted, and makes it the next to be taken. The cached block that was
  /// next takes its place in line, so that the blank ones behind it move up whatever a policy evicts.
  void evict(BlockId id);
  void free_blank(std::int64_t count);

  /// Gives a blank block that is held a copy of `page`, or with none a part of a saved state.
  BlockId fill(std::optional<PageId> page);
  /// The reverse, for a block with one holder.
  void wipe(BlockId id);

  void hold(std::span<const BlockId> ids);
  /// Last block first, so that a prefix outlives what follows it.
  void let_go(std::span<const BlockId> ids);

 private:
  using Queue = std::pmr::list<std::optional<BlockId>>;

  struct Block {
    int holders = 0;
    std::optional<PageId> page;
    Queue::iterator place;  ///< While nobody holds it.
  };

  bool is_expendable(std::optional<BlockId> id) const;

  /// Keeps a million small entries together, where the heap would strew them among everything else.
  std::pmr::unsynchronized_pool_resource memory_;
  std::int64_t blank_at_head_;  ///< Before all of `queue_`: those never used, and those just evicted.
  Queue queue_{&memory_};
  std::int64_t held_ = 0;
  std::int64_t cached_ = 0;
  std::vector<Block> blocks_;
  std::vector<BlockId> spare_ids_;
  std::pmr::vector<std::pmr::vector<BlockId>> copies_{&memory_};  ///< By page.
};

bool BlockQueue::is_expendable(std::optional<BlockId> id) const {
  if (!id) return true;
  const std::optional<PageId> page = blocks_[number(*id)].page;
  return page && copies(*page).size() > 1;
}

std::int64_t BlockQueue::take_blank(std::int64_t count) {
  std::int64_t taken = std::min(count, blank_at_head_);
  blank_at_head_ -= taken;
  for (; taken < count && is_expendable(queue_.front()); ++taken) {
    if (const std::optional<BlockId> id = queue_.front()) {
      wipe(*id);
      --cached_;
    }
    queue_.pop_front();
  }
  held_ += taken;
  return taken;
}

std::int64_t BlockQueue::losses_at_head(std::int64_t count) const {
  std::int64_t losses = 0;
  for (auto next = queue_.begin(); losses < count && !is_expendable(*next); ++next) {
    ++losses;
  }
  return losses;
}

void BlockQueue::evict(BlockId id) {
  const auto place = blocks_[number(id)].place;
  if (queue_.front()) queue_.splice(place, queue_, queue_.begin());
  queue_.erase(place);
  wipe(id);
  --cached_;
  ++blank_at_head_;
}

void BlockQueue::free_blank(std::int64_t count) {
  queue_.insert(queue_.end(), count, std::nullopt);
  held_ -= count;
}

BlockId BlockQueue::fill(std::optional<PageId> page) {
  if (spare_ids_.empty()) {
    spare_ids_.push_back(static_cast<BlockId>(blocks_.size()));
    blocks_.emplace_back();
  }
  const BlockId id = spare_ids_.back();
  spare_ids_.pop_back();
  blocks_[number(id)] = {.holders = 1, .page = page};
  if (!page) return id;
  if (number(*page) >= std::ssize(copies_)) copies_.resize(number(*page) + 1);
  copies_[number(*page)].push_back(id);
  return id;
}

void BlockQueue::wipe(BlockId id) {
  if (const std::optional<PageId> page = blocks_[number(id)].page) std::erase(copies_[number(*page)], id);
  spare_ids_.push_back(id);
}

void BlockQueue::hold(std::span<const BlockId> ids) {
  for (const BlockId id : ids) {
    Block& block = blocks_[number(id)];
    if (block.holders++ > 0) continue;
    queue_.erase(block.place);
    ++held_;
    --cached_;
  }
}

void BlockQueue::let_go(std::span<const BlockId> ids) {
  for (const BlockId id : std::views::reverse(ids)) {
    Block& block = blocks_[number(id)];
    if (--block.holders > 0) continue;
    block.place = queue_.insert(queue_.end(), id);
    --held_;
    ++cached_;
  }
}

class VllmLayout final : public Layout {
 public:
  VllmLayout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment)
      : sizes_(sizes), index_(without_limit(sizes), wiring, moment), blocks_(sizes.budget / sizes.page) {}

  Bytes capacity() const override { return sizes_.budget; }
  Bytes page() const override { return sizes_.page; }
  Bytes slot() const override { return sizes_.slot; }
  Bytes saved_state() const override { return sizes_.saved_state; }

  PoolUse use() const override {
    const Bytes states = index_.use().states;
    return {blocks_.held() * sizes_.page - states, states, blocks_.cached() * sizes_.page};
  }

  Match probe(Occupant& waiting) const override { return index_.probe(waiting); }

  Bytes need(const Occupant& /*waiting*/, const Match& match, Tokens total) const override {
    const auto is_held = [&](PageId page) { return blocks_.holders(blocks_.copies(page).front()) > 0; };
    std::int64_t shared = 0;
    for (auto* node = static_cast<const PrefixNode*>(match.node); node != nullptr; node = node->above) {
      const Tokens hit = std::min(node->end(), match.tokens) - node->start;
      if (node->holders > 0) shared += std::ranges::count_if(std::span(node->pages).first(blocks_for(hit)), is_held);
    }
    const bool takes_state = sizes_.slot > 0 && match.tokens > 0 && match.node->state_holders == 0;
    return (blocks_for(std::max(total, match.tokens)) - shared) * sizes_.page + sizes_.slot +
           (takes_state ? sizes_.saved_state : 0);
  }

  bool admit(Occupant& waiting, const Match& match, Tokens total) override {
    if (need(waiting, match, total) > available()) return false;
    index_.admit(waiting, match, total);
    Holding& holding = waiting.holding;
    for (const PageId page : std::span(holding.pages).first(holding.shared_pages)) {
      holding.blocks.push_back(blocks_.copies(page).front());
    }
    blocks_.hold(holding.blocks);
    blocks_.hold(state_blocks(holding.resume));
    take(sizes_.slot / sizes_.page + own_blocks(holding));
    return true;
  }

  bool grow(Occupant& resident, Tokens total) override {
    if (total <= resident.holding.room) return true;
    const std::int64_t missing = blocks_for(total - resident.holding.room);
    if (missing * sizes_.page > available()) return false;
    take(missing);
    return index_.grow(resident, total);
  }

  void granted(Occupant& resident) override {
    Holding& holding = resident.holding;
    index_.publish(resident, std::min(resident.computed + resident.granted, resident.known()));
    while (std::ssize(holding.blocks) < holding.shared_pages) {
      holding.blocks.push_back(blocks_.fill(holding.pages[holding.blocks.size()]));
    }
  }

  bool can_rehouse(const Occupant& resident, Tokens total) const override {
    const Holding& holding = resident.holding;
    const auto its_alone = std::ranges::count_if(holding.blocks, [&](BlockId id) { return blocks_.holders(id) == 1; });
    return (blocks_for(total) - own_blocks(holding) - its_alone) * sizes_.page <= available();
  }

  void rehouse(Occupant& resident, Tokens total) override {
    blocks_.free_blank(own_blocks(resident.holding));
    blocks_.let_go(resident.holding.blocks);
    index_.rehouse(resident, total);
    take(blocks_for(total));
  }

  bool reserve_checkpoint(Occupant& resident) override {
    if (sizes_.saved_state > available()) return false;
    take(sizes_.saved_state / sizes_.page);
    return index_.reserve_checkpoint(resident);
  }

  std::optional<SavedStateId> state_to_restore(const Occupant& resident) const override {
    return index_.state_to_restore(resident);
  }

  void commit(Occupant& resident) override {
    Holding& holding = resident.holding;
    blocks_.let_go(state_blocks(holding.resume));
    if (holding.saving && holding.tip->has_state) {
      blocks_.free_blank(sizes_.saved_state / sizes_.page);
    } else if (holding.saving) {
      std::vector<BlockId>& ids = state_blocks_[*holding.saving];
      ids.resize(sizes_.saved_state / sizes_.page);
      std::ranges::generate(ids, [&] { return blocks_.fill(std::nullopt); });
      blocks_.let_go(ids);
    }
    index_.settle_states(holding);
  }

  void release(Occupant& resident) override {
    Holding& holding = resident.holding;
    blocks_.let_go(state_blocks(holding.resume));
    blocks_.free_blank(sizes_.slot / sizes_.page + own_blocks(holding));
    if (holding.shared_pages > resident.computed / sizes_.block_size) drop_uncomputed(resident);
    blocks_.let_go(holding.blocks);
    index_.release(resident);
  }

  void pin(const Occupant& resident, Time until) override {
    PrefixNode* node = index_.node_to_pin(resident);
    if (node == nullptr) return;
    const auto first = resident.holding.blocks.begin();
    std::vector<BlockId> pinned(first, first + blocks_for(node->end()));
    std::ranges::copy(state_blocks(node), std::back_inserter(pinned));
    blocks_.hold(pinned);
    index_.pin_node(*node, until, [this, pinned] { blocks_.let_go(pinned); });
  }

  bool unpin_one(Time limit) override { return index_.unpin_one(limit); }

  void evict_all() override {
    const std::int64_t free = available() / sizes_.page;
    take(free);
    blocks_.free_blank(free);
  }

  /// This layout serves only a back end that places nothing.
  void collect(Vacated& /*vacated*/) override {}

 private:
  static PoolSizes without_limit(PoolSizes sizes) {
    sizes.budget = std::numeric_limits<Bytes>::max();
    return sizes;
  }

  std::int64_t blocks_for(Tokens tokens) const { return ceil_div(tokens, sizes_.block_size); }
  /// Those after its shared pages.
  std::int64_t own_blocks(const Holding& holding) const { return blocks_for(holding.room) - holding.shared_pages; }

  std::span<const BlockId> state_blocks(const PrefixNode* node) const {
    return node != nullptr && node->has_state ? state_blocks_.at(node->state) : std::span<const BlockId>();
  }

  /// They must be available.
  void take(std::int64_t count) {
    while ((count -= blocks_.take_blank(count)) > 0) {
      const NativeLayout::Evicted& evicted = index_.evict_for(blocks_.losses_at_head(count) * sizes_.page);
      for (const PageId page : evicted.pages) {
        while (!blocks_.copies(page).empty()) {
          blocks_.evict(blocks_.copies(page).back());
        }
      }
      if (!evicted.state) continue;
      for (const BlockId id : state_blocks_.at(*evicted.state)) {
        blocks_.evict(id);
      }
    }
  }

  /// The pages of a grant that was taken back. One that another request has built on in this very step has to stay.
  void drop_uncomputed(Occupant& resident) {
    Holding& holding = resident.holding;
    const std::vector<PageId> pages = holding.pages;
    PrefixNode* node = holding.tip;
    index_.tree().withdraw(resident, resident.computed / sizes_.block_size * sizes_.block_size);

    for (; std::ssize(holding.blocks) > holding.shared_pages; holding.blocks.pop_back()) {
      const BlockId id = holding.blocks.back();
      const PageId page = pages[holding.blocks.size() - 1];
      PrefixNode& owner = *node;
      if (page == owner.pages.front()) node = owner.above;
      const bool is_last_copy = blocks_.copies(page).size() == 1;
      const bool ends_leaf = owner.pages_evictable() && !owner.has_state && page == owner.pages.back();
      if (blocks_.holders(id) > 1 || (is_last_copy && !ends_leaf)) {
        blocks_.let_go({&id, 1});
        continue;
      }
      if (is_last_copy) index_.tree().drop_tail(owner, 1);
      blocks_.wipe(id);
      blocks_.free_blank(1);
    }
  }

  PoolSizes sizes_;
  NativeLayout index_;
  BlockQueue blocks_;
  std::unordered_map<SavedStateId, std::vector<BlockId>> state_blocks_;
};

}  // namespace

std::unique_ptr<Layout> make_vllm_layout(PoolSizes sizes, const Wiring& wiring, Moment& moment) {
  sizes.budget = (sizes.budget / sizes.page - 1) * sizes.page;
  // With nothing cached, the order of the free blocks makes no difference, and counting them is enough.
  if (wiring.evictions.empty()) return make_native_layout(sizes, wiring, moment);
  return std::make_unique<VllmLayout>(sizes, wiring, moment);
}

}  // namespace serve::detail
