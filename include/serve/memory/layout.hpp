#pragma once
// How the pool's bytes are dealt out. A layout only counts and hands out ids; a back end decides where they live.

#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <serve/core/batch.hpp>
#include <serve/core/moment.hpp>
#include <serve/core/request.hpp>
#include <serve/memory/pool_use.hpp>
#include <serve/memory/prefix_node.hpp>
#include <serve/policy/hold.hpp>
#include <serve/policy/tiers.hpp>

namespace serve::detail {

class PrefixTree;
struct Wiring;

/// One of the vllm layout's blocks that holds something reusable.
enum class BlockId : std::int32_t {};

/// What a resident holds. Empty while it waits.
struct Holding {
  Tokens room = 0;  ///< How many tokens its pages can take.
  std::vector<PageId> pages;
  std::int64_t shared_pages = 0;  ///< The leading pages that the prefix cache knows of.
  SlotId slot{};
  PrefixNode* tip = nullptr;     ///< The node in which its shared pages end; it holds the path up to there.
  bool made_tip = false;         ///< If so it may lengthen that node, and need not add one a page.
  PrefixNode* resume = nullptr;  ///< The node whose state it starts from in this step.
  std::optional<SavedStateId> saving;
  /// The position of its last compaction, or 0. All that follows one depends on it, and so is never shared.
  Tokens compacted_at = 0;
  std::vector<BlockId> blocks;  ///< In the vllm layout, its copy of each shared page.
  Tokens states_due = 0;        ///< In that of 0.36, no state of its can be let go before so many tokens are settled.
};

/// A request as a layout sees it.
struct Occupant : Request {
  std::shared_ptr<const Submission> submission;
  /// Its known tokens. Where the back end does not read them, only the generated ones.
  std::pmr::vector<TokenId> text;
  Tokens longest_hit = all_tokens;  ///< Token retention has to see the queries that follow.
  bool shares_pages = true;
  /// Queries from here on read sparsely. What they leave in pages and states is not what a prompt with the same tokens
  /// would, so none of that is shared either way.
  Tokens sparse_from = all_tokens;
  bool completed = false;  ///< It is being released because it has all its tokens.
  Tokens junction = 0;     ///< Where the last probe found that it leaves a known path.
  Holding holding;

  /// Under asynchronous scheduling, what it ran in the step before the one that is being planned.
  struct InFlight {
    std::int64_t plan = -1;  ///< During which that is so.
    Tokens tokens = 0;
    bool samples = false;
  };
  InFlight in_flight;
  bool awaits_token = false;  ///< A real device is still drawing its last one, so `text` may end in a pending_token().

  Trail trail;
  /// For a prefix cache: its prompt and its forced output, and later what it has generated beyond that.
  mutable Text runs;

  /// It may go on past the known tokens, and lacks one that it awaits.
  const Text& known_text() const {
    const Tokens missing = known() - runs.size();
    if (missing > 0) runs.append(std::span(text).last(missing).first(missing - (awaits_token ? 1 : 0)));
    return runs;
  }

  /// The computed tokens that an asynchronous scheduler knows to be done.
  Tokens settled(const Moment& moment) const {
    return computed - (in_flight.plan == moment.plans ? in_flight.tokens : 0);
  }
  /// The tokens whose ids it has.
  Tokens spelled(const Moment& moment) const {
    return known() - (in_flight.plan == moment.plans && in_flight.samples ? 1 : 0);
  }
};

/// What a request is admitted on.
struct Reuse : Match {
  enum class Source {
    device,
    lower_tier,  ///< Of some pages or of the state. Layout::adopt follows the admission.
    swap,        ///< Likewise, but the state is the request's own, and goes straight into its slot.
    peer,        ///< Another engine will send the rest.
  };

  Source source = Source::device;
  Fetch fetch;

  bool loads() const { return source != Source::device; }
};

/// When a pin expires, and a number that rises from one pin to the next.
using PinKey = std::pair<Time, std::int64_t>;
using PinListener = std::function<void(HoldEnd)>;

class Layout {
 public:
  virtual ~Layout() = default;

  virtual Bytes capacity() const = 0;
  virtual Bytes page() const = 0;
  virtual Bytes slot() const = 0;
  virtual Bytes saved_state() const = 0;
  virtual PoolUse use() const = 0;
  Bytes available() const { return capacity() - use().held(); }
  /// The most that one sequence can have, with the pool to itself.
  std::int64_t most_pages() const { return (capacity() - slot() - spare_states()) / page(); }
  /// What a sequence may come to hold of older states, beside its slot.
  virtual Bytes spare_states() const { return 0; }
  /// Whether it saves states of its own accord, so that no default placement is needed.
  virtual bool places_checkpoints() const { return false; }
  /// Shortens a grant that would run past a place where such a layout needs the state.
  virtual Tokens cut(const Occupant& /*sequence*/, Tokens /*start*/, Tokens count) const { return count; }

  virtual PrefixTree& tree() = 0;

  /// What the device has. It brings the request's trail up to date.
  virtual Match probe(Occupant& waiting) = 0;
  /// By how much available() would fall if a waiting request were admitted on `match`, with room for `total` tokens.
  virtual Bytes need(const Occupant& waiting, const Reuse& match, Tokens total) const = 0;

  // These two are all or nothing, and change nothing if they return false.
  virtual bool admit(Occupant& waiting, const Reuse& match, Tokens total) = 0;
  virtual bool grow(Occupant& resident, Tokens total) = 0;

  /// The pages of a request that has just been admitted will be loaded up to `tokens`, and are reusable. With
  /// `state`, so is a saved state at their end, which it resumes from.
  virtual void adopt(Occupant& resident, Tokens tokens, bool state) = 0;
  /// The positions of the states that a resident has cached outside the tree. If it `leaves`, with those that its
  /// release would add.
  virtual std::vector<Tokens> loose_states(const Occupant& /*resident*/, bool /*leaves*/) { return {}; }

  /// A resident has its grant for this step, and the room for it.
  virtual void granted(Occupant& /*resident*/) {}
  /// All grants of this step are final.
  virtual void planned() {}
  /// Under asynchronous scheduling, the ids of all that a resident has computed have reached the scheduler.
  virtual void settle(Occupant& /*resident*/) {}

  /// Whether rehouse() would find room for `total` tokens.
  virtual bool can_rehouse(const Occupant& resident, Tokens total) const = 0;
  /// For a compaction: has a resident let go of its pages, and take ones that it shares with nobody.
  virtual void rehouse(Occupant& resident, Tokens total) = 0;

  /// Takes room for the state at the end of this step's grant, as Holding::saving, if there is any.
  virtual bool reserve_checkpoint(Occupant& resident) = 0;
  /// After commit(): keeps the sliding windows as they were at `position`, if there is room.
  virtual bool save_windows(Occupant& resident, Tokens position) = 0;
  virtual std::optional<SavedStateId> state_to_restore(const Occupant& resident) const = 0;
  /// After a step, with `computed` up to date: what the resident has computed becomes reusable.
  virtual void commit(Occupant& resident) = 0;
  virtual void release(Occupant& resident) = 0;

  /// Keeps what a resident has made reusable, beyond its release. Returns the node at which that ends, or null if
  /// there is nothing to keep.
  virtual PrefixNode* pin(const Occupant& resident, PinKey key, PinListener on_end) = 0;
  virtual void move_pin(PinKey key, Time until) = 0;
  virtual void unpin(PinKey key, HoldEnd why) = 0;
  /// Ends the pin that would end first, if it ends by `limit`, and says whether there was one.
  virtual bool unpin_one(Time limit) = 0;

  /// Evicts all that only the prefix cache keeps.
  virtual void evict_all() = 0;

  /// Adds what has been vacated since the last call.
  virtual void collect(Vacated& vacated) = 0;
};

struct PoolSizes {
  Tokens block_size = 0;
  Bytes budget = 0;
  Bytes page = 0;
  Bytes slot = 0;  ///< 0 in a plain-attention model.
  Bytes saved_state = 0;
};

/// Prefixes are reused if `wiring` has an eviction policy.
std::unique_ptr<Layout> make_native_layout(const PoolSizes& sizes, const Wiring& wiring, Moment& moment);

/// Both are false in vLLM 0.18.
struct VllmPoolRules {
  bool blank_blocks_first = false;
  bool states_in_place = false;
};

/// The same in vLLM's way. A slot and a saved state are whole numbers of pages.
std::unique_ptr<Layout> make_vllm_layout(PoolSizes sizes, VllmPoolRules rules, const Wiring& wiring, Moment& moment);

}  // namespace serve::detail
