#pragma once
// Each sequence's KvWindow: its latest keys and values, in bf16.
//
// A window cannot be cut back to an earlier position, so it is kept as a recurrent state is: in the sequence's slot,
// and in saved states, at which alone a prefix can be reused. Every token is also encoded into its page as soon as its
// tile is whole, so a token that leaves the window only has to be forgotten.

#include <vector>

#include "kernels/kv_store.hpp"
#include "kernels/step_plan.hpp"

namespace serve::detail {

class WindowStore {
 public:
  /// Consecutive tokens of one KV head, `head_size` floats apart.
  struct Span {
    float* keys;
    float* values;
  };

  WindowStore(const ModelShape& shape, const CodecTable& codecs, const KvStore& pages);

  /// If not, the other methods do nothing, and `take` and `from` must not be called.
  bool enabled() const { return enabled_; }
  /// The first position that the query at `position` reads from here; past its own if there is no window.
  Tokens start(Tokens position) const { return enabled_ ? window_.start(position) : all_tokens; }

  Bytes bytes() const { return bytes_; }
  void place_at(Shelf slots, Shelf saved_states) {
    live_ = slots;
    saved_ = saved_states;
  }

  /// Restores the windows of admitted sequences. The batch must last until end_step.
  void begin_step(const Batch& batch);
  /// Moves the windows on by the draft tokens that were kept, and saves those that are asked for.
  void end_step(std::span<const int> sample_counts);

  /// Takes in one KV head of a piece's rotated keys and its values, and encodes the tiles that they complete.
  /// A segment's pieces must come in order. Different segments or heads may come at once.
  void take(int layer, const Piece& piece, int head, const Rows& keys, const Rows& values);
  /// The tokens from `position` on, in the layer last taken. They reach from the start of the segment's first window.
  Span from(const Segment& segment, int head, Tokens position) const;

 private:
  /// A segment's part of the scratch.
  struct Stage {
    Tokens first;     ///< The position of its first row.
    Tokens rows;      ///< For each KV head.
    Tokens offset;    ///< In rows, within `keys_` and `values_`.
    int first_draft;  ///< Among all the draft tokens of the step.
  };

  const Stage& stage_of(const Segment& segment) const { return stages_[&segment - segments_.data()]; }
  /// A row is a token's key and then its value. Position p stays in row p mod capacity of its KV head's ring.
  BFloat16* ring_row(SlotId slot, int layer_head, Tokens position) const;
  BFloat16* draft_row(int guess, int layer_head) const;
  void widen(const BFloat16* row, const Span& token) const;
  void encode_tiles(const AnyCodec& codec, const float* last_row, Site site, std::byte* frame) const;

  const CodecTable& codecs_;
  const KvStore& pages_;
  bool enabled_;
  KvWindow window_;
  int heads_;
  int layer_heads_;
  int size_;
  Bytes bytes_;  ///< Of one sequence's rings.
  Shelf live_;
  Shelf saved_;

  std::span<const Segment> segments_;
  std::vector<Stage> stages_;
  Scratch<float> keys_;
  Scratch<float> values_;
  /// A draft token in the ring would overwrite a token that is still needed if it is rejected, so it waits here.
  Scratch<BFloat16> drafts_;
};

}  // namespace serve::detail
