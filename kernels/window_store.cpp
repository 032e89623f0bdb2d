#include "kernels/window_store.hpp"

#include <algorithm>
#include <cstring>

namespace serve::detail {

WindowStore::WindowStore(const ModelShape& shape, const CodecTable& codecs, const KvStore& pages)
    : codecs_(codecs),
      pages_(pages),
      enabled_(codecs.kv_window().has_value()),
      window_(codecs.kv_window().value_or(KvWindow{})),
      heads_(shape.attention().kv_heads),
      layer_heads_(shape.layer_heads()),
      size_(shape.attention().head_size),
      bytes_(enabled_ ? Bytes{window_.capacity()} * layer_heads_ * size_ * 2 * Bytes{sizeof(BFloat16)} : 0) {}

void WindowStore::begin_step(const Batch& batch) {
  if (!enabled_) return;
  segments_ = batch.segments;
  stages_.clear();
  Tokens rows = 0;
  int guesses = 0;
  for (const Segment& segment : segments_) {
    const Tokens first = window_.start(segment.start);
    stages_.push_back({first, segment.start + segment.count - first, rows, guesses});
    rows += heads_ * stages_.back().rows;
    guesses += static_cast<int>(segment.drafts);
    // Without a saved state it starts at position 0, and reads no row that it has not written.
    const StateUse& use = segment.state;
    if (use.admitted && use.restore) std::memcpy(live_[number(use.slot)], saved_[number(*use.restore)], bytes_);
  }
  keys_.take(rows * size_);
  values_.take(rows * size_);
  drafts_.take(Tokens{guesses} * layer_heads_ * 2 * size_);
}

void WindowStore::end_step(std::span<const int> sample_counts) {
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const Segment& segment = segments_[i];
    const StateUse& use = segment.state;
    for (int guess = 0; guess < sample_counts[i] - 1; ++guess) {
      const Tokens position = segment.start + segment.count - segment.drafts + guess;
      for (int layer_head = 0; layer_head < layer_heads_; ++layer_head) {
        std::copy_n(draft_row(stages_[i].first_draft + guess, layer_head), 2 * size_,
                    ring_row(use.slot, layer_head, position));
      }
    }
    if (use.save) std::memcpy(saved_[number(*use.save)], live_[number(use.slot)], bytes_);
  }
  segments_ = {};
}

void WindowStore::take(int layer, const Piece& piece, int head, const Rows& keys, const Rows& values) {
  const Segment& segment = *piece.segment;
  const Stage& stage = stage_of(segment);
  const int layer_head = pages_.first_layer_head(layer) + head;
  for (Tokens position = stage.first; piece.start == segment.start && position < segment.start; ++position) {
    widen(ring_row(segment.state.slot, layer_head, position), from(segment, head, position));
  }
  for (int token = 0; token < piece.count; ++token) {
    const Site site{layer, piece.start + token, head * size_};
    BFloat16* row = token < piece.firm() ? ring_row(segment.state.slot, layer_head, site.position)
                                         : draft_row(stage.first_draft + token - piece.firm(), layer_head);
    const auto narrow = [&](const Rows& rows, BFloat16* to) {
      std::ranges::transform(std::span(rows[piece.row + token] + head * size_, size_), to, BFloat16::from);
    };
    narrow(keys, row);
    narrow(values, row + size_);
    const Span staged = from(segment, head, site.position);
    widen(row, staged);
    const KvPlace place = pages_.place(segment.kv, layer_head, site.position);
    encode_tiles(codecs_.keys(layer), staged.keys, site, place.keys);
    encode_tiles(codecs_.values(layer), staged.values, site, place.values);
  }
}

/// Encodes the band that the token at `site` ends, if it ends one. `last_row` is that token's, among the staged rows.
void WindowStore::encode_tiles(const AnyCodec& codec, const float* last_row, Site site, std::byte* frame) const {
  if ((site.position + 1) % codec.rows() != 0) return;
  const int earlier = codec.rows() - 1;
  site.element *= codec.rows();
  codec.encode(last_row - earlier * size_, size_, site,
               frame + codec.bytes((site.position - earlier) % pages_.block_size(), size_));
}

WindowStore::Span WindowStore::from(const Segment& segment, int head, Tokens position) const {
  const Stage& stage = stage_of(segment);
  const Tokens at = (stage.offset + head * stage.rows + position - stage.first) * size_;
  return {keys_.data() + at, values_.data() + at};
}

BFloat16* WindowStore::ring_row(SlotId slot, int layer_head, Tokens position) const {
  const Tokens capacity = window_.capacity();
  return reinterpret_cast<BFloat16*>(live_[number(slot)]) + (layer_head * capacity + position % capacity) * 2 * size_;
}

BFloat16* WindowStore::draft_row(int guess, int layer_head) const {
  return drafts_.data() + (Tokens{guess} * layer_heads_ + layer_head) * 2 * size_;
}

void WindowStore::widen(const BFloat16* row, const Span& token) const {
  for (int i = 0; i < size_; ++i) {
    token.keys[i] = row[i].value();
    token.values[i] = row[size_ + i].value();
  }
}

}  // namespace serve::detail
