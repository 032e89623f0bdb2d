#pragma once
// Attention's two products with a tile of one KV head's tokens, whatever form those are stored in.
//
// In a frame, fp32 and bf16 keys are stored as [dimension][token], so that tokens lie along the vector lanes. Other
// keys, all values, and everything under a KvWindow, are stored as their codec's bands, one after another.
//
// Many queries share the cost of decoding a tile into scratch memory. A few multiply bf16 where it lies, which gives
// the same bits.

#include "kernels/context.hpp"
#include "kernels/cpu/instruction_set.hpp"

namespace serve::detail {

/// The tokens of one sequence and KV head that some queries see.
struct VisibleTokens {
  const Segment* segment;
  int layer;
  int kv_head;
  int layer_head;
  Tokens count;
  Tokens window_start;  ///< Keys and values from this number on are read from the KvWindow.
};

/// It holds scratch memory, so each thread has its own.
class KvTiles {
 public:
  static constexpr int tile_keys = 64;

  KvTiles(const InstructionSet& set, const KernelContext& context)
      : set_(set), context_(context), size_(context.shape.attention().head_size) {}

  void store_key(const float* key, Site site, const KvPlace& place);

  /// Each query's scores for the tile from token `first` on. Columns past the last token hold anything at all.
  Rows score(const VisibleTokens& tokens, Tokens first, const Rows& queries);
  /// Adds that tile's values to each query's sums, which are padded to whole panels.
  void add_values(const VisibleTokens& tokens, Tokens first, const Rows& weights, const Rows& sums);

  static int tile_size(const VisibleTokens& tokens, Tokens first) {
    return static_cast<int>(std::min<Tokens>(tile_keys, tokens.count - first));
  }

 private:
  /// With more, a tile is widened so often that it pays to keep the result.
  static constexpr int most_queries_in_place = 16;

  /// Of the last token, if `index` lies beyond it.
  KvPlace place(const VisibleTokens& tokens, Tokens index) const {
    return context_.kv.place(tokens.segment->kv, tokens.layer_head, std::min(index, tokens.count - 1));
  }
  Bytes distance_to_next_frame(const VisibleTokens& tokens, Tokens index) const;
  bool multiplies_in_place(const AnyCodec& codec, const Rows& queries) const;
  void score_in_place(const VisibleTokens& tokens, Tokens first, const Rows& queries, const Rows& scores) const;
  void add_in_place(const VisibleTokens& tokens, Tokens first, const Rows& weights, const Rows& sums) const;
  Rows decoded_run(const AnyCodec& codec, const std::byte* frame, int token, int most);
  Rows load_keys(const VisibleTokens& tokens, Tokens first, int count);
  Rows load_values(const VisibleTokens& tokens, Tokens first, int width);

  const InstructionSet& set_;
  const KernelContext& context_;
  int size_;  ///< Of a head.
  RowBuffer keys_;
  RowBuffer values_;
  RowBuffer scores_;
  Scratch<float> band_;
  Scratch<std::byte> encoded_;
};

}  // namespace serve::detail
