#pragma once

#include <serve/model/tensors.hpp>

#include "kernels/weights.hpp"

namespace serve::detail {

/// Gives every tensor of tensors_of(shape) its place. `Reader` has `floats(name)`, and whatever the kernel set's
/// `load_matrix` needs.
template <class Kernels, class Reader>
class WeightLoader {
 public:
  WeightLoader(const ModelShape& shape, Kernels& kernels, Reader& reader)
      : shape_(shape), kernels_(kernels), reader_(reader) {}

  ModelWeights<Kernels> load() {
    ModelWeights<Kernels> weights;
    if (!shape_.tied_head) weights.untied_embedding = kernels_.load_matrix(reader_, "embed_tokens.weight");
    for (int layer = 0; layer < std::ssize(shape_.layers); ++layer) {
      weights.layers.push_back(load_layer(layer_prefix(shape_, layer), shape_.layers[layer]));
    }
    if (shape_.mtp) {
      weights.mtp = {norm("mtp.pre_fc_norm_embedding"), norm("mtp.pre_fc_norm_hidden"), linear("mtp.fc"),
                     norm("mtp.norm")};
    }
    weights.final_norm = norm("norm");
    weights.head = linear(shape_.tied_head ? "embed_tokens" : "lm_head");
    return weights;
  }

 private:
  using Vector = typename Kernels::Vector;

  LayerWeights<Kernels> load_layer(const std::string& prefix, const Layer& shape) {
    LayerWeights<Kernels> layer;
    layer.mixer_norm = norm(prefix + "input_layernorm");
    if (!shape.is_recurrent()) {
      layer.attention = load_attention(prefix + "self_attn.");
    } else {
      layer.delta_net = load_delta_net(prefix + "linear_attn.");
    }
    layer.mlp_norm = norm(prefix + "post_attention_layernorm");
    layer.gate = linear(prefix + "mlp.gate_proj", shape_.mlp().bias);
    layer.up = linear(prefix + "mlp.up_proj", shape_.mlp().bias);
    layer.down = linear(prefix + "mlp.down_proj", shape_.mlp().bias);
    return layer;
  }

  AttentionWeights<Kernels> load_attention(const std::string& prefix) {
    const AttentionShape& shape = shape_.attention();
    return {.query = linear(prefix + "q_proj", shape.qkv_bias),
            .key = linear(prefix + "k_proj", shape.qkv_bias),
            .value = linear(prefix + "v_proj", shape.qkv_bias),
            .output = linear(prefix + "o_proj", shape.output_bias),
            .query_norm = shape.qk_norm ? norm(prefix + "q_norm") : Vector{},
            .key_norm = shape.qk_norm ? norm(prefix + "k_norm") : Vector{}};
  }

  DeltaNetWeights<Kernels> load_delta_net(const std::string& prefix) {
    return {.qkv = linear(prefix + "in_proj_qkv"),
            .gate = linear(prefix + "in_proj_z"),
            .learning_rate = linear(prefix + "in_proj_b"),
            .decay_rate = linear(prefix + "in_proj_a"),
            .output = linear(prefix + "out_proj"),
            .taps = taps(prefix + "conv1d.weight"),
            .dt_bias = plain(prefix + "dt_bias"),
            .a_log = plain(prefix + "A_log"),
            .norm = plain(prefix + "norm.weight")};
  }

  Linear<Kernels> linear(const std::string& name, bool has_bias = false) {
    return {kernels_.load_matrix(reader_, name + ".weight"), has_bias ? plain(name + ".bias") : Vector{}};
  }

  Vector plain(const std::string& name) { return Vector(reader_.floats(name)); }

  Vector norm(const std::string& name) {
    std::vector<float> factors = reader_.floats(name + ".weight");
    for (float& factor : factors) {
      factor += shape_.zero_centred_norms ? 1.0F : 0.0F;
    }
    return Vector(std::move(factors));
  }

  Vector taps(const std::string& name) {
    const int channels = shape_.delta_net().conv_channels();
    const int count = shape_.delta_net().conv_taps;
    const std::vector<float> by_channel = reader_.floats(name);
    std::vector<float> by_tap(by_channel.size());
    for (int i = 0; i < channels * count; ++i) {
      by_tap[i % count * channels + i / count] = by_channel[i];
    }
    return Vector(std::move(by_tap));
  }

  const ModelShape& shape_;
  Kernels& kernels_;
  Reader& reader_;
};

}  // namespace serve::detail
