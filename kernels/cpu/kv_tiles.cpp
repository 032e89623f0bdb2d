#include "kernels/cpu/kv_tiles.hpp"

#include "kernels/cpu/row_operations.hpp"

namespace serve::detail {
namespace {

/// Copies `from` into the first columns of `to`, a row to each. Four rows go at once, since one store to each cache
/// line of `to` is what takes the time.
void transpose(const Rows& from, const Rows& to) {
  int row = 0;
  for (; row + 4 <= from.count; row += 4) {
    for (int i = 0; i < from.width; ++i) {
      const float four[] = {from[row][i], from[row + 1][i], from[row + 2][i], from[row + 3][i]};
      std::memcpy(to[i] + row, four, sizeof four);
    }
  }
  for (; row < from.count; ++row) {
    for (int i = 0; i < from.width; ++i) {
      to[i][row] = from[row][i];
    }
  }
}

template <std::size_t Size>
void scatter(const std::byte* from, int count, std::byte* to, std::ptrdiff_t stride) {
  for (int i = 0; i < count; ++i) {
    std::memcpy(to + i * stride * Size, from + i * Size, Size);
  }
}

}  // namespace

void KvTiles::store_key(const float* key, Site site, const KvPlace& place) {
  const AnyCodec& codec = context_.codecs.keys(site.layer);
  if (!context_.kv.is_transposed(codec)) {
    return codec.encode(key, size_, site, place.keys + codec.bytes(place.token, size_));
  }
  std::byte* encoded = encoded_.take(codec.bytes(1, size_));
  encode_row(set_, codec, key, size_, site, encoded);
  const auto write = codec.form() == Form::bf16 ? scatter<sizeof(BFloat16)> : scatter<sizeof(float)>;
  write(encoded, size_, place.keys + codec.bytes(1, place.token), context_.kv.block_size());
}

Rows KvTiles::score(const VisibleTokens& tokens, Tokens first, const Rows& queries) {
  const int panel = set_.panel_width;
  const int count = tile_size(tokens, first);
  const Rows scores = scores_.rows(queries.count, tile_keys);
  const bool in_place =
      multiplies_in_place(context_.codecs.keys(tokens.layer), queries) && context_.kv.block_size() % (panel / 2) == 0;
  for (int key = 0; key < count; key += panel) {
    if (in_place) {
      score_in_place(tokens, first + key, queries, scores.columns(key, panel));
    } else {
      const Rows keys = load_keys(tokens, first + key, std::min(panel, count - key));
      set_.fp32.multiply(product_of(queries, keys, scores.columns(key, panel)));
    }
  }
  return scores;
}

void KvTiles::add_values(const VisibleTokens& tokens, Tokens first, const Rows& weights, const Rows& sums) {
  const int panel = set_.panel_width;
  if (multiplies_in_place(context_.codecs.values(tokens.layer), weights) && size_ % panel == 0) {
    return add_in_place(tokens, first, weights, sums);
  }
  const Rows values = load_values(tokens, first, sums.width);
  for (int column = 0; column < sums.width; column += panel) {
    Product product = product_of(weights, values.columns(column, panel), sums.columns(column, panel));
    product.accumulate = true;
    set_.fp32.multiply(product);
  }
}

bool KvTiles::multiplies_in_place(const AnyCodec& codec, const Rows& queries) const {
  return codec.form() == Form::bf16 && queries.count <= most_queries_in_place && !context_.windows.enabled();
}

/// One panel of keys. Meanwhile it prefetches the values of the same frames.
void KvTiles::score_in_place(const VisibleTokens& tokens, Tokens first, const Rows& queries, const Rows& scores) const {
  const int half = set_.panel_width / 2;
  const KvPlace lower = place(tokens, first);
  const KvPlace upper = first + half < tokens.count ? place(tokens, first + half) : lower;
  FrameProduct product{product_of(queries, {nullptr, size_}, scores)};
  product.panel = lower.keys + lower.token * sizeof(BFloat16);
  product.upper_half = upper.keys + upper.token * sizeof(BFloat16);
  product.panel_stride = context_.kv.block_size() * Bytes{sizeof(BFloat16)};
  product.ahead = lower.values - lower.keys;
  set_.multiply_frames(product);
}

/// Frame by frame. Meanwhile it prefetches the keys of the next tile.
void KvTiles::add_in_place(const VisibleTokens& tokens, Tokens first, const Rows& weights, const Rows& sums) const {
  const int panel = set_.panel_width;
  const Bytes row_bytes = size_ * Bytes{sizeof(BFloat16)};
  for (int key = 0, count = tile_size(tokens, first); key < count;) {
    const KvPlace frame = place(tokens, first + key);
    const int run = std::min(context_.kv.block_size() - frame.token, count - key);
    FrameProduct product{product_of(weights.columns(key, run), {nullptr, run}, sums)};
    product.accumulate = true;
    product.panel_stride = row_bytes;
    product.ahead = place(tokens, first + key + tile_keys).keys - frame.values;
    for (int column = 0; column < size_; column += panel) {
      product.panel = frame.values + frame.token * row_bytes + column * sizeof(BFloat16);
      product.upper_half = product.panel + panel / 2 * sizeof(BFloat16);
      product.sums = sums.data + column;
      set_.multiply_frames(product);
    }
    key += run;
  }
}

/// Frames are scattered, so the processor cannot guess the next one. This is 0 in the last.
Bytes KvTiles::distance_to_next_frame(const VisibleTokens& tokens, Tokens index) const {
  return place(tokens, index + context_.kv.block_size()).keys - place(tokens, index).keys;
}

/// Up to `most` tokens of a frame, from its number `token` on. Whole bands are decoded, since tiles may span tokens.
Rows KvTiles::decoded_run(const AnyCodec& codec, const std::byte* frame, int token, int most) {
  const int first = token / codec.rows() * codec.rows();
  const int end = std::min(token + most, context_.kv.block_size());
  const Bytes band_bytes = codec.bytes(1, size_);
  float* rows = band_.take((end - first + codec.rows()) * size_);
  const std::byte* band = frame + first / codec.rows() * band_bytes;
  for (int row = 0; first + row < end; row += codec.rows(), band += band_bytes) {
    codec.decode(band, size_, rows + row * size_);
  }
  return {rows + (token - first) * size_, end - token, size_, size_};
}

/// Gives [dimension][key] for one panel. Columns from `count` on hold anything at all.
Rows KvTiles::load_keys(const VisibleTokens& tokens, Tokens first, int count) {
  const AnyCodec& codec = context_.codecs.keys(tokens.layer);
  const int block = context_.kv.block_size();
  const int paged = static_cast<int>(std::clamp<Tokens>(tokens.window_start - first, 0, count));
  const Rows keys = keys_.rows(size_, set_.panel_width);
  for (int key = 0; key < paged;) {
    const KvPlace frame = place(tokens, first + key);
    if (!context_.kv.is_transposed(codec)) {
      const Rows decoded = decoded_run(codec, frame.keys, frame.token, paged - key);
      transpose(decoded, keys.columns(key, decoded.count));
      key += decoded.count;
      continue;
    }
    const int run = std::min(block - frame.token, keys.width - key);
    decode_rows(set_, codec, frame.keys + codec.bytes(1, frame.token), codec.bytes(1, block), keys.columns(key, run),
                distance_to_next_frame(tokens, first + key));
    key += run;
  }
  if (paged < count) {
    float* window = context_.windows.from(*tokens.segment, tokens.kv_head, first + paged).keys;
    transpose({window, count - paged, size_, size_}, keys.columns(paged, count - paged));
  }
  return keys;
}

/// Gives [key][dimension] for a tile, padded with zeros to `width`.
Rows KvTiles::load_values(const VisibleTokens& tokens, Tokens first, int width) {
  const AnyCodec& codec = context_.codecs.values(tokens.layer);
  const int count = tile_size(tokens, first);
  const Bytes row_bytes = codec.bytes(1, size_);
  const int paged = static_cast<int>(std::clamp<Tokens>(tokens.window_start - first, 0, count));
  const Rows values = values_.rows(count, width);
  for (int key = 0; key < paged;) {
    const KvPlace frame = place(tokens, first + key);
    const int run = std::min(context_.kv.block_size() - frame.token, paged - key);
    const Rows rows = values.slice(key, run).columns(0, size_);
    if (codec.rows() == 1) {
      decode_rows(set_, codec, frame.values + frame.token * row_bytes, row_bytes, rows,
                  distance_to_next_frame(tokens, first + key));
    } else {
      copy_rows(decoded_run(codec, frame.values, frame.token, run), rows);
    }
    key += run;
  }
  if (paged < count) {
    float* window = context_.windows.from(*tokens.segment, tokens.kv_head, first + paged).values;
    copy_rows({window, count - paged, size_, size_}, values.slice(paged, count - paged));
  }
  for (int key = 0; size_ < width && key < count; ++key) {
    std::fill(values[key] + size_, values[key] + width, 0.0F);
  }
  return values;
}

}  // namespace serve::detail
