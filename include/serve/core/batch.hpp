#pragma once
// One step's work, as the engine hands it to a back end, and what comes back.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include <serve/core/kernel_profile.hpp>
#include <serve/core/sampling.hpp>
#include <serve/core/step_cost.hpp>
#include <serve/core/types.hpp>

namespace serve {

/// A `layer_head` numbers a KV head across the attention layers: `attention ordinal * KV heads + head`. A page has one
/// frame for each KV head, and a frame holds the keys and values of `block_size` tokens.
struct Frame {
  PageId page{};
  int layer_head = 0;
};

/// The tokens that one KV head keeps, once KV heads keep different numbers. Its frames may be any of the sequence's
/// frames of the right size, so a KV head that keeps little leaves its room to a KV head that keeps much.
struct HeadTable {
  std::span<const Frame> frames;  ///< Covers the kept tokens and the segment's own, which follow them.
  Tokens dropped = 0;
};

/// Where a sequence's keys and values are. A KV head's tokens are numbered without gaps, so the number of a token that
/// came after the last compaction is its position less those dropped. While `layer_heads` is empty, number n of every
/// KV head is in that KV head's frame of `pages[n / block_size]`.
struct PageTable {
  std::span<const PageId> pages;  ///< All that it uses.
  std::span<const HeadTable> layer_heads;
  Tokens dropped = 0;  ///< By every KV head; with `layer_heads`, by the one that keeps most.

  Tokens index_of(int layer_head, Tokens position) const {
    return position - (layer_heads.empty() ? dropped : layer_heads[layer_head].dropped);
  }
};

/// Room for a row from each attention layer, for each token from position `from` on.
struct WatchedRows {
  Tokens from = all_tokens;
  float* data = nullptr;
  int layers = 0;
  int width = 0;

  float* at(int attention_layer, Tokens position) const {
    return data + ((position - from) * layers + attention_layer) * width;
  }
};

/// What a back end copies out of the attention layers while it computes a segment, for KV eviction.
struct Watch {
  /// Weights are summed as whole numbers, so that no order of adding them changes a bit. This one stands for 1.
  static constexpr float full_weight = 0x1p26F;

  WatchedRows queries;  ///< Normalised and rotated.
  WatchedRows hidden;   ///< The residual stream as it enters the layer, for all of the segment or none.
  /// Empty, or by KV head and token: to be increased by the weight that each of the segment's queries gives it.
  std::vector<std::uint64_t*> attention;
};

/// Where a sequence's recurrent state is. A plain-attention model ignores it.
struct StateUse {
  SlotId slot{};
  /// The slot holds another sequence's leftovers: start from `restore` if that is set, and otherwise from zero.
  bool admitted = false;
  std::optional<SavedStateId> restore;
  std::optional<SavedStateId> save;  ///< Receives the state after the segment's last kept token.
};

/// How to turn a segment's logits into tokens.
struct SampleOrder {
  const Sampling* sampling = nullptr;    ///< Null if the segment ends inside the prompt, and no logits are wanted.
  std::uint64_t seed = 0;                ///< Generated token n uses draw n of this stream.
  std::span<const TokenId> generated;    ///< The request's output so far.
  std::span<const TokenId> forced;       ///< Generated token n is `forced[n]`, as far as this goes.
  std::span<const TokenId> prompt;       ///< Only under a repetition penalty.
  std::span<const TokenId> stop_tokens;  ///< Never drawn before `min_tokens`.
};

/// Stands for the token of that sample of the step before, which is still running. See Backend::execute_ahead.
constexpr TokenId pending_token(int sample) { return ~sample; }

/// Consecutive tokens of one sequence.
struct Segment {
  RequestId request{};
  Tokens start = 0;  ///< The position of the first token; everything before it is computed.
  Tokens count = 0;
  std::span<const TokenId> tokens;  ///< `count` ids; empty on a back end that has no tensors.
  /// How many of the last tokens are draft tokens. One is kept if it and all before it equal
  /// the token sampled in their place. The recurrent state ends up as if the others had never been fed.
  Tokens drafts = 0;
  PageTable kv;
  StateUse state;
  SampleOrder order;
  const Watch* watch = nullptr;
  /// The back end has the MTP head make the draft tokens, and ignores their ids here. One token comes before them.
  bool drafts_from_mtp = false;
  TokenId next_token = 0;           ///< The one that follows, if it is known and so not sampled. The MTP head reads it.
  Tokens right_drafts = 0;          ///< For a back end that has no tensors: how many of the draft tokens to keep.
  Tokens sparse_from = all_tokens;  ///< Queries from this position on read as the codecs' SparseRead says.
  /// If set, and its last query is sparse, it gets the pages that this reads: a budget's worth for each KV head.
  int* chosen_pages = nullptr;

  /// How many of its tokens stay, given the number of samples that it yielded.
  Tokens kept(int samples) const { return count - drafts + (samples > 0 ? samples - 1 : 0); }
};

/// Memory that the pool no longer counts. A back end gives it up before the step, so that pages and states together
/// never occupy more than the pool's one budget. The same id may be in use again in this very step.
struct Vacated {
  std::vector<PageId> pages;
  std::vector<SlotId> slots;
  std::vector<SavedStateId> saved_states;
};

using PoolItem = std::variant<PageId, SlotId, SavedStateId>;

inline int id_of(const PoolItem& item) {
  return std::visit([](auto id) { return number(id); }, item);
}

/// A page or a state on its way between the pool and another tier or engine. No code changes, so back ends of one
/// kind, model, codecs and block size can take in each other's.
struct Copy {
  enum class Direction {
    out,  ///< Read before anything is vacated or written, so its id may be in use again in this very step.
    in,   ///< Written before the segments run.
  };

  Direction direction = Direction::out;
  PoolItem item;
  std::span<std::byte> outside;  ///< Backend::size_of(item) bytes.
  /// The batch neither writes nor vacates what it reads, nor reads what it writes. It need only end with the step.
  bool in_background = false;
};

/// In each layer, all segments write their keys and values before any reads: one may read pages that another fills.
struct Batch {
  std::vector<Segment> segments;
  Vacated vacated;
  StepLoad load;             ///< The segments, summed up for a cost model.
  std::vector<Copy> copies;  ///< Only for a back end that has tensors.
};

struct BatchOutput {
  /// In the order of the segments: none for one that wants no logits, else one, and one more for each draft token kept.
  std::vector<Sample> samples;
  std::vector<int> sample_counts;  ///< By segment.
  /// The MTP head's draft tokens, with log-probabilities where a request asks for them: every first draft token, then
  /// every second.
  std::vector<Sample> mtp_drafts;
  /// Set by a back end that models time. Without it, a step takes the time that the wall clock measured.
  std::optional<Duration> modelled_time;
  StepCost causes;        ///< Of the modelled time, where they are known.
  KernelProfile kernels;  ///< On `cpu` and `reference`.
  Duration copy_time{};   ///< What the host spent on the batch's copies.
};

}  // namespace serve
