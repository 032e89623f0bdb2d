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

Bytes page_bytes(const ModelShape& shape, const CodecTable& codecs, Tokens block_size) {
  const AttentionShape& attention = shape.attention;
  Bytes bytes = 0;
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    if (shape.layers[layer] != Mixer::attention) continue;
    const Bytes keys =
        along_tokens(codecs.keys(layer), codecs.kv_window(), "keys").bytes(block_size, attention.head_size);
    const Bytes values =
        along_tokens(codecs.values(layer), codecs.kv_window(), "values").bytes(block_size, attention.head_size);
    bytes += attention.kv_heads * (keys + values);
  }
  return bytes;
}

Bytes state_bytes(const ModelShape& shape, const AnyCodec& matrices, const AnyCodec& window) {
  if (window.rows() != 1) {
    throw InputError(
        fmt::format("the codec for the convolution has tiles of {} rows; only 1 is supported", window.rows()));
  }
  const DeltaNetShape& net = shape.delta_net;
  const Bytes layer = net.value_heads * matrices.bytes(net.key_size, net.value_size) +
                      window.bytes(net.conv_taps - 1, net.conv_channels());
  return shape.count(Mixer::delta_net) * layer;
}

}  // namespace

Footprint footprint(const ModelShape& shape, const CodecTable& codecs, Tokens block_size) {
  if (!shape.stored.empty() && !codecs.quantizers().empty()) {
    throw InputError("a calibrated quantizer needs the original weights, and this checkpoint is quantized already");
  }
  if (shape.mtp && codecs.kv_window()) throw InputError("the MTP head cannot run under a scheme with a KV window");
  Footprint sizes;
  for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
    sizes.parameters += tensor.elements();
    const AnyCodec codec = detail::codec_of(tensor, codecs);
    const std::int64_t width = tensor.elements() / tensor.dims[0];
    sizes.weights += detail::nominal_bytes(tensor, codecs);
    sizes.lowered_weights += codec.lowered().bytes(tensor.dims[0], width);
  }
  sizes.kv_window = detail::kv_window_bytes(shape, codecs);
  sizes.page = page_bytes(shape, codecs, block_size);
  sizes.slot = sizes.kv_window + state_bytes(shape, codecs.state(), codecs.conv_window());
  sizes.saved_state =
      sizes.kv_window + state_bytes(shape, codecs.saved_state().value_or(codecs.state()), codecs.conv_window());
  return sizes;
}

Tokens fitting_block_size(const CodecTable& codecs, Tokens wanted) {
  const Tokens group = std::max(codecs.kv_window().value_or(KvWindow{.group = 1}).group, 1);
  return ceil_div(wanted, group) * group;
}

Bytes detail::kv_window_bytes(const ModelShape& shape, const CodecTable& codecs) {
  constexpr int most_tokens = 1 << 20;
  const std::optional<KvWindow>& window = codecs.kv_window();
  if (!window) return 0;
  if (std::min(window->tokens, window->group) < 1 || std::max(window->tokens, window->group) > most_tokens) {
    throw InputError(fmt::format("a KV window and its group must have from 1 to {} tokens", most_tokens));
  }
  return Bytes{window->capacity()} * shape.lanes() * shape.attention.head_size * 2 * Bytes{sizeof(BFloat16)};
}

void detail::check_block_size(const CodecTable& codecs, Tokens block_size) {
  if (fitting_block_size(codecs, block_size) == block_size) return;
  throw InputError(fmt::format("--block-size {} is no multiple of the {} tokens that leave the KV window together",
                               block_size, fitting_block_size(codecs, 1)));
}

}  // namespace serve
