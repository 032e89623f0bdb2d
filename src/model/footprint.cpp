#include <string>

#include <fmt/core.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/model/tensors.hpp>

namespace serve {
namespace {

/// These are encoded as each token arrives, so a tile cannot reach back over several tokens.
AnyCodec one_token_at_a_time(const AnyCodec& codec, std::string_view use) {
  if (codec.rows() != 1) {
    throw InputError(fmt::format("the codec for {} has tiles of {} rows; only 1 is supported", use, codec.rows()));
  }
  return codec;
}

Bytes page_bytes(const ModelShape& shape, const CodecTable& codecs, Tokens block_size) {
  const AttentionShape& attention = shape.attention;
  Bytes bytes = 0;
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    if (shape.layers[layer] != Mixer::attention) continue;
    const Bytes keys = one_token_at_a_time(codecs.keys(layer), "keys").bytes(block_size, attention.head_size);
    const Bytes values = one_token_at_a_time(codecs.values(layer), "values").bytes(block_size, attention.head_size);
    bytes += attention.kv_heads * (keys + values);
  }
  return bytes;
}

Bytes state_bytes(const ModelShape& shape, const AnyCodec& matrices, const AnyCodec& window) {
  const DeltaNetShape& net = shape.delta_net;
  const Bytes layer = net.value_heads * matrices.bytes(net.key_size, net.value_size) +
                      one_token_at_a_time(window, "the convolution").bytes(net.conv_taps - 1, net.conv_channels());
  return shape.count(Mixer::delta_net) * layer;
}

}  // namespace

Footprint footprint(const ModelShape& shape, const CodecTable& codecs, Tokens block_size) {
  Footprint sizes;
  for (const TensorSpec& tensor : tensors_of(shape)) {
    sizes.parameters += tensor.elements();
    const AnyCodec codec = tensor.role ? codecs.weights(*tensor.role, tensor.layer) : AnyCodec(Fp32Codec{});
    const std::int64_t width = tensor.elements() / tensor.dims[0];
    sizes.weights += codec.bytes(tensor.dims[0], width);
    sizes.lowered_weights += codec.lowered().bytes(tensor.dims[0], width);
  }
  sizes.page = page_bytes(shape, codecs, block_size);
  sizes.slot = state_bytes(shape, codecs.state(), codecs.conv_window());
  sizes.saved_state = state_bytes(shape, codecs.saved_state().value_or(codecs.state()), codecs.conv_window());
  return sizes;
}

}  // namespace serve
