// The weights of each kind of layer, and what a model's layers come to together.

#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/tensors.hpp>

namespace serve {
namespace {

struct TensorList {
  std::vector<LayerTensor> tensors;

  void plain(const std::string& name, std::vector<std::int64_t> dims) { tensors.push_back({name, std::move(dims)}); }

  void linear(const std::string& name, Role role, std::int64_t outputs, std::int64_t inputs, bool bias = false) {
    tensors.push_back({name + ".weight", {outputs, inputs}, role});
    if (bias) plain(name + ".bias", {outputs});
  }

  void swiglu(const std::string& prefix, int hidden, std::int64_t intermediate, bool bias = false) {
    linear(prefix + "gate_proj", Role::mlp_gate, intermediate, hidden, bias);
    linear(prefix + "up_proj", Role::mlp_up, intermediate, hidden, bias);
    linear(prefix + "down_proj", Role::mlp_down, hidden, intermediate, bias);
  }
};

}  // namespace

std::vector<LayerTensor> AttentionShape::weights(int hidden) const {
  TensorList list;
  list.linear("self_attn.q_proj", Role::attention_query, query_width() * (gated ? 2 : 1), hidden, qkv_bias);
  list.linear("self_attn.k_proj", Role::attention_key, kv_width(), hidden, qkv_bias);
  list.linear("self_attn.v_proj", Role::attention_value, kv_width(), hidden, qkv_bias);
  list.linear("self_attn.o_proj", Role::attention_output, hidden, query_width(), output_bias);
  if (qk_norm) {
    list.plain("self_attn.q_norm.weight", {head_size});
    list.plain("self_attn.k_norm.weight", {head_size});
  }
  return list.tensors;
}

std::vector<LayerTensor> LatentAttentionShape::weights(int hidden) const {
  TensorList list;
  const int query_width = heads * (key_size + rotary_size);
  if (query_rank == 0) {
    list.linear("self_attn.q_proj", Role::attention_query, query_width, hidden);
  } else {
    list.linear("self_attn.q_a_proj", Role::attention_query, query_rank, hidden);
    list.plain("self_attn.q_a_layernorm.weight", {query_rank});
    list.linear("self_attn.q_b_proj", Role::attention_query, query_width, query_rank);
  }
  list.linear("self_attn.kv_a_proj_with_mqa", Role::attention_key, kv_rank + rotary_size, hidden);
  list.plain("self_attn.kv_a_layernorm.weight", {kv_rank});
  list.linear("self_attn.kv_b_proj", Role::attention_value, heads * (key_size + value_size), kv_rank);
  list.linear("self_attn.o_proj", Role::attention_output, hidden, heads * value_size);
  return list.tensors;
}

std::vector<LayerTensor> DeltaNetShape::weights(int hidden) const {
  TensorList list;
  list.linear("linear_attn.in_proj_qkv", Role::delta_qkv, conv_channels(), hidden);
  list.linear("linear_attn.in_proj_z", Role::delta_gate, value_width(), hidden);
  list.linear("linear_attn.in_proj_b", Role::delta_rates, value_heads, hidden);
  list.linear("linear_attn.in_proj_a", Role::delta_rates, value_heads, hidden);
  list.plain("linear_attn.conv1d.weight", {conv_channels(), 1, conv_taps});
  list.plain("linear_attn.dt_bias", {value_heads});
  list.plain("linear_attn.A_log", {value_heads});
  list.plain("linear_attn.norm.weight", {value_size});
  list.linear("linear_attn.out_proj", Role::delta_output, hidden, value_width());
  return list.tensors;
}

std::vector<LayerTensor> MlpShape::weights(int hidden) const {
  TensorList list;
  list.swiglu("mlp.", hidden, intermediate, bias);
  return list.tensors;
}

/// The routed experts count as one wide MLP.
std::vector<LayerTensor> ExpertsShape::weights(int hidden) const {
  TensorList list;
  list.swiglu("mlp.experts.", hidden, std::int64_t{experts} * intermediate);
  for (LayerTensor& routed : list.tensors) {
    routed.share = static_cast<double>(active) / experts;
  }
  if (bias) list.plain("mlp.experts.bias", {experts, 2 * intermediate + hidden});
  list.plain("mlp.gate.weight", {experts, hidden});
  if (shared_intermediate > 0) list.swiglu("mlp.shared_experts.", hidden, shared_intermediate);
  return list.tensors;
}

std::vector<LayerTensor> Layer::weights(int hidden) const {
  TensorList list;
  const auto add = [&](const auto& half) { std::ranges::move(half.weights(hidden), std::back_inserter(list.tensors)); };
  list.plain("input_layernorm.weight", {hidden});
  std::visit(add, mixer);
  list.plain("post_attention_layernorm.weight", {hidden});
  std::visit(add, feed_forward);
  return std::move(list.tensors);
}

std::vector<CacheGroup> cache_groups(const ModelShape& shape) {
  std::vector<CacheGroup> groups;
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    const CacheShape keeps = shape.layers[layer].cache();
    const auto found = std::ranges::find(groups, keeps, &CacheGroup::keeps);
    (found != groups.end() ? *found : groups.emplace_back(CacheGroup{keeps})).layers.push_back(layer);
  }
  return groups;
}

ModelWork work_of(const ModelShape& shape) {
  ModelWork work;
  for (const Layer& layer : shape.layers) {
    work.per_pair += layer.work().per_pair;
    work.per_update += layer.work().per_update;
    work.per_prefill_pair += layer.work().per_prefill_pair;
  }
  for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
    const bool in_layers = tensor.role && tensor.role != Role::embedding && tensor.role != Role::head;
    work.per_token += in_layers ? 2.0 * tensor.elements() * tensor.share : 0;
  }
  return work;
}

std::optional<Tokens> sliding_window(const ModelShape& shape) {
  std::optional<Tokens> common;
  for (const Layer& layer : shape.layers) {
    const auto* attention = std::get_if<AttentionShape>(&layer.mixer);
    if (attention == nullptr || !attention->window) continue;
    if (common && common != attention->window) throw InputError("sliding windows of several sizes are not supported");
    common = attention->window;
  }
  return common;
}

bool all_layers_slide(const ModelShape& shape) {
  return std::ranges::all_of(shape.layers, [](const Layer& layer) {
    const auto* attention = std::get_if<AttentionShape>(&layer.mixer);
    return attention != nullptr && attention->window;
  });
}

namespace detail {

std::string_view simulated_only(const ModelShape& shape) {
  for (const Layer& layer : shape.layers) {
    if (std::holds_alternative<LatentAttentionShape>(layer.mixer)) return "latent attention";
    if (std::holds_alternative<ExpertsShape>(layer.feed_forward)) return "a mixture of experts";
    const auto* attention = std::get_if<AttentionShape>(&layer.mixer);
    if (attention != nullptr && attention->window) return "a sliding window";
    const Layer usual{layer.is_recurrent() ? Mixer(shape.delta_net()) : Mixer(shape.attention()), shape.mlp()};
    if (layer != usual) return "layers of one kind in several sizes";
  }
  return {};
}

void require_runnable_layers(const ModelShape& shape, std::string_view backend) {
  const std::string_view what = simulated_only(shape);
  if (!what.empty()) throw InputError(fmt::format("the back end '{}' cannot run {}; only sim can", backend, what));
}

std::int64_t TensorSpec::elements() const {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies{});
}

std::string layer_prefix(const ModelShape& shape, int layer) {
  return layer < shape.own_layers() ? "layers." + std::to_string(layer) + "." : "mtp.layers.0.";
}

std::vector<TensorSpec> tensors_of(const ModelShape& shape) {
  std::vector<TensorSpec> tensors;
  const auto add = [&](LayerTensor tensor, int layer = 0) {
    TensorSpec& added = tensors.emplace_back(TensorSpec{std::move(tensor), layer});
    if (const auto found = shape.stored.find(added.name); found != shape.stored.end()) added.stored = found->second;
  };
  const int hidden = shape.hidden;
  add({"embed_tokens.weight", {shape.vocabulary, hidden}, shape.tied_head ? Role::head : Role::embedding});
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    const std::string prefix = layer_prefix(shape, layer);
    for (LayerTensor& tensor : shape.layers[layer].weights(hidden)) {
      tensor.name.insert(0, prefix);
      add(std::move(tensor), layer);
    }
  }
  if (shape.mtp) {
    add({"mtp.pre_fc_norm_embedding.weight", {hidden}}, shape.own_layers());
    add({"mtp.pre_fc_norm_hidden.weight", {hidden}}, shape.own_layers());
    add({"mtp.fc.weight", {hidden, 2 * hidden}, Role::mtp_input}, shape.own_layers());
    add({"mtp.norm.weight", {hidden}}, shape.own_layers());
  }
  add({"norm.weight", {hidden}});
  if (!shape.tied_head) add({"lm_head.weight", {shape.vocabulary, hidden}, Role::head});
  return tensors;
}

}  // namespace detail
}  // namespace serve
