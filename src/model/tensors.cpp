#include <functional>
#include <numeric>

#include <serve/model/tensors.hpp>

namespace serve::detail {
namespace {

/// Lists the tensors of one layer, or of no layer if the prefix is empty.
struct Lister {
  std::vector<TensorSpec>& tensors;
  std::string prefix;
  int layer = 0;

  void plain(const std::string& name, std::vector<std::int64_t> dims) const {
    tensors.push_back({prefix + name, std::move(dims), std::nullopt, layer});
  }

  void linear(const std::string& name, Role role, int outputs, int inputs, bool bias = false) const {
    tensors.push_back({prefix + name + ".weight", {outputs, inputs}, role, layer});
    if (bias) plain(name + ".bias", {outputs});
  }
};

void list_attention(const Lister& list, const AttentionShape& shape, int hidden) {
  const int query_rows = shape.query_width() * (shape.gated ? 2 : 1);
  list.linear("self_attn.q_proj", Role::attention_query, query_rows, hidden, shape.qkv_bias);
  list.linear("self_attn.k_proj", Role::attention_key, shape.kv_width(), hidden, shape.qkv_bias);
  list.linear("self_attn.v_proj", Role::attention_value, shape.kv_width(), hidden, shape.qkv_bias);
  list.linear("self_attn.o_proj", Role::attention_output, hidden, shape.query_width(), shape.output_bias);
  if (shape.qk_norm) {
    list.plain("self_attn.q_norm.weight", {shape.head_size});
    list.plain("self_attn.k_norm.weight", {shape.head_size});
  }
}

void list_delta_net(const Lister& list, const DeltaNetShape& shape, int hidden) {
  list.linear("linear_attn.in_proj_qkv", Role::delta_qkv, shape.conv_channels(), hidden);
  list.linear("linear_attn.in_proj_z", Role::delta_gate, shape.value_width(), hidden);
  list.linear("linear_attn.in_proj_b", Role::delta_rates, shape.value_heads, hidden);
  list.linear("linear_attn.in_proj_a", Role::delta_rates, shape.value_heads, hidden);
  list.plain("linear_attn.conv1d.weight", {shape.conv_channels(), 1, shape.conv_taps});
  list.plain("linear_attn.dt_bias", {shape.value_heads});
  list.plain("linear_attn.A_log", {shape.value_heads});
  list.plain("linear_attn.norm.weight", {shape.value_size});
  list.linear("linear_attn.out_proj", Role::delta_output, hidden, shape.value_width());
}

}  // namespace

std::int64_t TensorSpec::elements() const {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies{});
}

std::string layer_prefix(const ModelShape& shape, int layer) {
  return layer < shape.own_layers() ? "layers." + std::to_string(layer) + "." : "mtp.layers.0.";
}

std::vector<TensorSpec> tensors_of(const ModelShape& shape) {
  std::vector<TensorSpec> tensors;
  const Lister outer{tensors};
  outer.linear("embed_tokens", shape.tied_head ? Role::head : Role::embedding, shape.vocabulary, shape.hidden);
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    const Lister list{tensors, layer_prefix(shape, layer), layer};
    list.plain("input_layernorm.weight", {shape.hidden});
    if (shape.layers[layer] == Mixer::attention) {
      list_attention(list, shape.attention, shape.hidden);
    } else {
      list_delta_net(list, shape.delta_net, shape.hidden);
    }
    list.plain("post_attention_layernorm.weight", {shape.hidden});
    list.linear("mlp.gate_proj", Role::mlp_gate, shape.intermediate, shape.hidden, shape.mlp_bias);
    list.linear("mlp.up_proj", Role::mlp_up, shape.intermediate, shape.hidden, shape.mlp_bias);
    list.linear("mlp.down_proj", Role::mlp_down, shape.hidden, shape.intermediate, shape.mlp_bias);
  }
  if (shape.mtp) {
    const Lister list{tensors, "mtp.", shape.own_layers()};
    list.plain("pre_fc_norm_embedding.weight", {shape.hidden});
    list.plain("pre_fc_norm_hidden.weight", {shape.hidden});
    list.linear("fc", Role::mtp_input, shape.hidden, 2 * shape.hidden);
    list.plain("norm.weight", {shape.hidden});
  }
  outer.plain("norm.weight", {shape.hidden});
  if (!shape.tied_head) outer.linear("lm_head", Role::head, shape.vocabulary, shape.hidden);
  for (TensorSpec& tensor : tensors) {
    if (const auto found = shape.stored.find(tensor.name); found != shape.stored.end()) tensor.stored = found->second;
  }
  return tensors;
}

}  // namespace serve::detail
