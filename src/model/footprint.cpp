#include <algorithm>
#include <string>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/model/tensors.hpp>

namespace serve {
namespace {

/// Tokens arrive one by one, so a tile can span several only if they wait in a window until it is whole.
AnyCodec along_tokens(const AnyCodec& codec, const std::optional<KvWindow>& window, std::string_view use) {
  if (codec.rows() == 1 || (window && window->group % codec.rows() == 0)) return codec;
  throw InputError(fmt::format(
      "the codec for {0} has tiles of {1} rows, so it needs a KV window whose group {1} divides", use, codec.rows()));
}

Bytes page_bytes(const KvCacheShape& cache, const CodecTable& codecs, int layer, Tokens block_size) {
  const AnyCodec keys = along_tokens(codecs.keys(layer), codecs.kv_window(), "keys");
  const AnyCodec values = along_tokens(codecs.values(layer), codecs.kv_window(), "values");
  return cache.heads * (keys.bytes(block_size, cache.key_size) + values.bytes(block_size, cache.value_size));
}

Bytes window_bytes(const KvCacheShape& cache, const std::optional<KvWindow>& window) {
  if (!window) return 0;
  return Bytes{window->capacity()} * cache.heads * (cache.key_size + cache.value_size) * Bytes{sizeof(BFloat16)};
}

Bytes state_bytes(const StateShape& state, const AnyCodec& matrices, const AnyCodec& conv_window) {
  return state.heads * matrices.bytes(state.rows, state.columns) +
         conv_window.bytes(state.conv_tokens, state.conv_channels);
}

void check_codecs(const ModelShape& shape, const CodecTable& codecs) {
  constexpr int most_tokens = 1 << 20;
  if (!shape.stored.empty() && !codecs.quantizers().empty()) {
    throw InputError("a calibrated quantizer needs the original weights, and this checkpoint is quantized already");
  }
  if (const std::optional<KvWindow>& window = codecs.kv_window()) {
    if (shape.mtp) throw InputError("the MTP head cannot run under a scheme with a KV window");
    if (std::min(window->tokens, window->group) < 1 || std::max(window->tokens, window->group) > most_tokens) {
      throw InputError(fmt::format("a KV window and its group must have from 1 to {} tokens", most_tokens));
    }
  }
  if (const int rows = codecs.conv_window().rows(); rows != 1) {
    throw InputError(fmt::format("the codec for the convolution has tiles of {} rows; only 1 is supported", rows));
  }
}

}  // namespace

Footprint footprint(const ModelShape& shape, const CodecTable& codecs, Tokens block_size) {
  check_codecs(shape, codecs);
  Footprint sizes;
  for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
    sizes.parameters += tensor.elements();
    const AnyCodec codec = detail::codec_of(tensor, codecs);
    const std::int64_t width = tensor.elements() / tensor.dims[0];
    sizes.weights += detail::nominal_bytes(tensor, codecs);
    sizes.lowered_weights += codec.lowered().bytes(tensor.dims[0], width);
  }
  const AnyCodec saved_codec = codecs.saved_state().value_or(codecs.state());
  for (const CacheGroup& group : cache_groups(shape)) {
    for (const int layer : group.layers) {
      if (const auto* state = std::get_if<StateShape>(&group.keeps)) {
        sizes.slot += state_bytes(*state, codecs.state(), codecs.conv_window());
        sizes.saved_state += state_bytes(*state, saved_codec, codecs.conv_window());
      } else {
        const auto& cache = std::get<KvCacheShape>(group.keeps);
        sizes.page += page_bytes(cache, codecs, layer, block_size);
        sizes.kv_window += window_bytes(cache, codecs.kv_window());
      }
    }
  }
  sizes.slot += sizes.kv_window;
  sizes.saved_state += sizes.kv_window;
  return sizes;
}

Tokens fitting_block_size(const CodecTable& codecs, Tokens wanted) {
  const Tokens group = std::max(codecs.kv_window().value_or(KvWindow{.group = 1}).group, 1);
  return ceil_div(wanted, group) * group;
}

void detail::check_block_size(const CodecTable& codecs, Tokens block_size) {
  if (fitting_block_size(codecs, block_size) == block_size) return;
  throw InputError(fmt::format("--block-size {} is no multiple of the {} tokens that leave the KV window together",
                               block_size, fitting_block_size(codecs, 1)));
}

}  // namespace serve
