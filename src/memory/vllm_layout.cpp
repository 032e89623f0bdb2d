// vLLM 0.18's pool: equal blocks, of which one is reserved, and one queue of free blocks that is also its LRU cache.
// A block gets its key at the grant that fills it, and loses it when it is taken from the head of the queue.
// One departure: a block whose grant is taken back loses its key too, since its keys and values were never computed.

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <unordered_map>

#include <serve/memory/layout.hpp>
#include <serve/memory/token_hash.hpp>

namespace serve::detail {
namespace {

/// The identities of the blocks, which matter only if prefixes are reused.
class Blocks {
 public:
  explicit Blocks(std::int64_t count) : count_(count) {}

  std::int64_t cached() const { return cached_; }
  bool held(PageId id) const { return blocks_[number(id)].holders > 0; }

  /// Of the blocks that carry `key`, the one that has carried it longest.
  std::optional<PageId> find(std::uint64_t key) const {
    const auto carriers = carriers_.find(key);
    return carriers == carriers_.end() ? std::nullopt : std::optional(carriers->second.front());
  }

  /// Blocks that were never used stand at the head of the queue; they are made when their turn comes.
  PageId take() {
    if (std::ssize(blocks_) < count_) {
      blocks_.push_back({.holders = 1});
      return static_cast<PageId>(blocks_.size() - 1);
    }
    const PageId id = queue_.front();
    hold(id);
    erase_key(id);
    return id;
  }

  /// Both say whether the block went from free to held, or back.
  bool hold(PageId id) {
    Block& block = blocks_[number(id)];
    if (block.holders++ > 0) return false;
    queue_.erase(block.place);
    cached_ -= block.key ? 1 : 0;
    return true;
  }

  bool let_go(PageId id) {
    Block& block = blocks_[number(id)];
    if (--block.holders > 0) return false;
    block.place = queue_.insert(queue_.end(), id);
    cached_ += block.key ? 1 : 0;
    return true;
  }

  void set_key(PageId id, std::uint64_t key) {
    blocks_[number(id)].key = key;
    carriers_[key].push_back(id);
  }

  void erase_key(PageId id) {
    const auto key = std::exchange(blocks_[number(id)].key, std::nullopt);
    if (!key) return;
    const auto carriers = carriers_.find(*key);
    std::erase(carriers->second, id);
    if (carriers->second.empty()) carriers_.erase(carriers);
  }

 private:
  struct Block {
    int holders = 0;
    std::optional<std::uint64_t> key;
    std::list<PageId>::iterator place;  ///< In the queue, while nobody holds it.
  };

  std::int64_t count_;
  std::int64_t cached_ = 0;
  std::vector<Block> blocks_;
  std::list<PageId> queue_;
  std::unordered_map<std::uint64_t, std::vector<PageId>> carriers_;
};

class VllmLayout final : public Layout {
 public:
  VllmLayout(const PoolSizes& sizes, bool reuses_prefixes) : sizes_(sizes), usable_(sizes.budget / sizes.page - 1) {
    if (reuses_prefixes) blocks_ = std::make_unique<Blocks>(usable_);
  }

  Bytes capacity() const override { return usable_ * sizes_.page; }
  Bytes page() const override { return sizes_.page; }
  Bytes slot() const override { return sizes_.slot; }

  PoolUse use() const override {
    return {held_ * sizes_.page, residents_ * sizes_.slot, blocks_ ? blocks_->cached() * sizes_.page : 0};
  }

  Match probe(Occupant& waiting) const override {
    if (!blocks_) return {};
    const std::int64_t limit = (waiting.known() - 1) / sizes_.block_size;
    std::int64_t hits = 0;
    while (hits < limit && blocks_->find(key(waiting, hits))) {
      ++hits;
    }
    return {.tokens = hits * sizes_.block_size, .known_path = hits * sizes_.block_size};
  }

  Bytes need(const Occupant& waiting, const Match& match, Tokens total) const override {
    const auto shared = std::ranges::count_if(hit_blocks(waiting, match), [&](PageId id) { return blocks_->held(id); });
    return (blocks_for(std::max(total, match.tokens)) - shared) * sizes_.page + sizes_.slot;
  }

  bool admit(Occupant& waiting, const Match& match, Tokens total) override {
    if (need(waiting, match, total) > available()) return false;
    ++residents_;
    Holding& holding = waiting.holding;
    holding.pages = hit_blocks(waiting, match);
    holding.shared_pages = std::ssize(holding.pages);
    holding.room = match.tokens;
    hold(holding.pages);
    if (match.tokens > 0) {
      const auto served = std::ranges::find(pins_, holding.pages.back(), [](auto& pin) { return pin.second.back(); });
      if (served != pins_.end()) unpin(served);
    }
    return grow(waiting, total);
  }

  bool grow(Occupant& resident, Tokens total) override {
    Holding& holding = resident.holding;
    if (total > holding.room) {
      const std::int64_t missing = blocks_for(total - holding.room);
      if (missing * sizes_.page > available()) return false;
      held_ += missing;
      holding.room += missing * sizes_.block_size;
    }
    if (blocks_) name_blocks(resident, std::min(total, resident.known()));
    return true;
  }

  void release(Occupant& resident) override {
    Holding& holding = resident.holding;
    --residents_;
    if (blocks_) {
      for (const PageId id : std::span(holding.pages).subspan(resident.computed / sizes_.block_size)) {
        blocks_->erase_key(id);
      }
      let_go(holding.pages);
    } else {
      held_ -= blocks_for(holding.room);
    }
    holding = {};
  }

  void pin(const Occupant& resident, Time until) override {
    const Holding& holding = resident.holding;
    if (holding.shared_pages == 0) return;
    const auto first = holding.pages.begin();
    hold(pins_.emplace(until, std::vector(first, first + holding.shared_pages))->second);
  }

  bool unpin_one(Time limit) override {
    if (pins_.empty() || pins_.begin()->first > limit) return false;
    unpin(pins_.begin());
    return true;
  }

  // An engine with token retention never gets this layout.
  bool can_rehouse(const Occupant& /*resident*/, Tokens /*total*/) const override { return false; }
  void rehouse(Occupant& /*resident*/, Tokens /*total*/) override {}

  // This layout saves no states, and serves only a back end that places nothing.
  bool reserve_checkpoint(Occupant& /*resident*/) override { return false; }
  std::optional<SavedStateId> state_to_restore(const Occupant& /*resident*/) const override { return std::nullopt; }
  void commit(Occupant& /*resident*/) override {}
  void collect(Vacated& /*vacated*/) override {}

 private:
  using Pins = std::multimap<Time, std::vector<PageId>>;

  std::int64_t blocks_for(Tokens tokens) const { return ceil_div(tokens, sizes_.block_size); }

  /// The key that stands for all tokens up to the end of a block.
  std::uint64_t key(Occupant& occupant, std::int64_t block) const {
    std::vector<std::uint64_t>& keys = occupant.block_keys;
    while (std::ssize(keys) <= block) {
      const auto parent = keys.empty() ? std::hash<std::string>{}(occupant.submission->cache_salt) : keys.back();
      const auto tokens = std::span(occupant.text).subspan(keys.size() * sizes_.block_size, sizes_.block_size);
      keys.push_back(hash_tokens(parent, tokens));
    }
    return keys[block];
  }

  std::vector<PageId> hit_blocks(const Occupant& waiting, const Match& match) const {
    std::vector<PageId> ids;
    for (const std::uint64_t key : std::span(waiting.block_keys).first(blocks_for(match.tokens))) {
      if (const std::optional<PageId> id = blocks_->find(key)) ids.push_back(*id);
    }
    return ids;
  }

  /// Takes the blocks that `room` has grown by, and keys those that `total` known tokens fill.
  void name_blocks(Occupant& resident, Tokens total) {
    Holding& holding = resident.holding;
    while (std::ssize(holding.pages) * sizes_.block_size < holding.room) {
      holding.pages.push_back(blocks_->take());
    }
    for (; (holding.shared_pages + 1) * sizes_.block_size <= total; ++holding.shared_pages) {
      blocks_->set_key(holding.pages[holding.shared_pages], key(resident, holding.shared_pages));
    }
  }

  void hold(const std::vector<PageId>& ids) {
    for (const PageId id : ids) {
      held_ += blocks_->hold(id) ? 1 : 0;
    }
  }

  /// Last block first, so that a prefix outlives what follows it.
  void let_go(const std::vector<PageId>& ids) {
    std::for_each(ids.rbegin(), ids.rend(), [&](PageId id) { held_ -= blocks_->let_go(id) ? 1 : 0; });
  }

  void unpin(Pins::iterator pin) {
    let_go(pin->second);
    pins_.erase(pin);
  }

  PoolSizes sizes_;
  std::int64_t usable_;
  std::int64_t held_ = 0;  ///< Blocks of keys and values.
  std::int64_t residents_ = 0;
  std::unique_ptr<Blocks> blocks_;
  Pins pins_;
};

}  // namespace

std::unique_ptr<Layout> make_vllm_layout(const PoolSizes& sizes, bool reuses_prefixes) {
  return std::make_unique<VllmLayout>(sizes, reuses_prefixes);
}

}  // namespace serve::detail
