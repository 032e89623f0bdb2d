#pragma once
// How vLLM 0.36 caches a hybrid's recurrent states. A state has a block for each group of recurrent layers. Where a
// sequence crosses into a new page it goes on in new blocks, and the old ones keep the state at that boundary. They are
// cached if that is the prompt's last boundary or a junction with a known text, or the last boundary of all when the
// sequence leaves. A prefill that passes the prompt's last boundary writes that state to further blocks on its way.

#include <optional>
#include <unordered_map>
#include <vector>

#include "src/memory/block_queue.hpp"

namespace serve::detail {

class StatesInPlace {
 public:
  StatesInPlace(const PoolSizes& sizes, BlockQueue& blocks, const Moment& moment);

  /// The last boundary's, the one that a step in flight reads, and the live one.
  static constexpr int most_states = 3;

  std::int64_t held_blocks() const { return blank_blocks_ + blocks_.held_states(); }
  /// Cuts a match of pages back to the deepest state that is cached in every group.
  Match resumable(const Match& pages) const;
  Tokens cut(const Occupant& sequence, Tokens start, Tokens count) const;

  /// By how many the free blocks would fall.
  std::int64_t need_to_admit(const Occupant& waiting, const Reuse& match, Tokens total) const;
  /// A state that this very step computes cannot be resumed from yet.
  bool is_ready(const Reuse& match) const;
  // These two return how many blank blocks the caller has to take.
  std::int64_t admit(const Occupant& waiting, const Reuse& match, Tokens total);
  std::int64_t grow(const Occupant& resident, Tokens total);
  std::int64_t need_to_grow(const Occupant& resident, Tokens total) const;

  /// Lets go of the states that a resident has left behind.
  void retire_old(Occupant& resident);
  void granted(const Occupant& resident);
  /// Caches the state with which the resident's grant ends, which must be on a boundary.
  void cache_latest(const Occupant& resident);
  void planned();
  void release(const Occupant& resident);
  /// See Layout::loose_states.
  std::vector<Tokens> cached_by(const Occupant& resident, bool leaves);
  /// The blocks of the deepest state that is cached on the way to `tip`, which is the resident's.
  std::vector<BlockId> to_pin(const Occupant& resident, const Prefix& tip);

 private:
  struct State {
    std::int64_t pages = 0;       ///< It stands within, or at the end of, the last of so many.
    std::vector<BlockId> blocks;  ///< By group. Empty unless it is cached.
  };

  /// What one resident holds.
  struct Chain {
    std::vector<State> states;       ///< Oldest first.
    std::int64_t resume_pages = -1;  ///< Names the state at its last settled boundary beyond the prompt.
    std::optional<PageKey> hit;
    std::optional<PageKey> tip;  ///< The deepest state that it has cached.
    std::int64_t tip_pages = 0;
    std::vector<std::pair<Tokens, PageKey>> cached;  ///< All that it has cached, which may have been evicted since.
  };

  /// A state that is written in the middle of a grant, and held only while the step is planned.
  struct Checkpoint {
    RequestId request{};
    std::vector<BlockId> blocks;
  };

  /// What is known of a cached state that ended a turn of a conversation.
  struct Turn {
    std::optional<PageKey> previous;
    bool was_continued = false;
  };

  Tokens floored(Tokens position) const { return position / block_size_ * block_size_; }
  Tokens last_of_prompt(const Occupant& sequence) const { return floored(sequence.prompt_length - 1); }
  bool can_write_midway(Tokens start, Tokens end, Tokens position) const;
  bool takes_checkpoint(const Occupant& sequence, Tokens start, Tokens end) const;
  /// For the state at `end`, and for a checkpoint on the way.
  std::int64_t blocks_to_write(const Occupant& sequence, Tokens start, Tokens end) const;
  std::int64_t blocks_to_admit(const Occupant& waiting, const Reuse& match, Tokens total) const;
  std::vector<BlockId> blocks_of(PageKey text) const;
  std::vector<BlockId> blocks_of(const Reuse& match) const;
  PageKey key_at(const Occupant& sequence, Tokens position) const;
  std::vector<BlockId> fill(const Occupant& resident, Tokens position, Chain& chain, std::int64_t step);
  State* resume_state(const Occupant& resident, Chain& chain) const;
  void cache_resume_state(const Occupant& resident, Chain& chain);
  void let_go(const State& state, int group);
  std::optional<PageKey> superseded_by(const Occupant& finished, const Chain& chain);

  Tokens block_size_;
  int groups_;
  std::int64_t draft_blocks_;  ///< The rest of a slot.
  std::int64_t pool_blocks_;
  BlockQueue& blocks_;
  const Moment& moment_;
  std::int64_t blank_blocks_ = 0;  ///< Held for states that are not cached.
  std::unordered_map<RequestId, Chain> chains_;
  std::vector<Checkpoint> checkpoints_;
  std::unordered_map<PageKey, Turn> turns_;
};

}  // namespace serve::detail
