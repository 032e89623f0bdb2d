// Tensor parallelism: what each GPU holds of a model, as Megatron-LM deals it out and vLLM after it.

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/tensors.hpp>

namespace serve {
namespace {

struct Slicer {
  Parallelism parallelism;

  int evenly(int heads, std::string_view kind) const {
    if (heads % parallelism.gpus == 0) return heads / parallelism.gpus;
    throw InputError(
        fmt::format("--tensor-parallel-size {} does not divide the model's {} {}", parallelism.gpus, heads, kind));
  }

  void operator()(AttentionShape& attention) const {
    attention.query_heads = evenly(attention.query_heads, "attention heads");
    attention.kv_heads = parallelism.gpus % attention.kv_heads == 0 ? 1 : evenly(attention.kv_heads, "KV heads");
  }

  void operator()(LatentAttentionShape& attention) const {
    attention.heads = evenly(attention.heads, "attention heads");
  }

  void operator()(DeltaNetShape& net) const {
    net.key_heads = evenly(net.key_heads, "DeltaNet key heads");
    net.value_heads = evenly(net.value_heads, "DeltaNet value heads");
  }

  void operator()(MlpShape& mlp) const { mlp.intermediate = ceil_div(mlp.intermediate, parallelism.gpus); }

  void operator()(ExpertsShape& mixture) const {
    if (parallelism.experts) evenly(mixture.experts, "experts");
    mixture.intermediate = ceil_div(mixture.intermediate, parallelism.gpus);
    mixture.shared_intermediate = ceil_div(mixture.shared_intermediate, parallelism.gpus);
  }
};

}  // namespace

ModelShape shard_of(const ModelShape& shape, const Parallelism& parallelism) {
  if (parallelism.gpus < 1) throw InputError("--tensor-parallel-size must be at least 1");
  if (parallelism.experts && !shape.has_experts()) {
    throw InputError("--enable-expert-parallel needs a mixture of experts, and this model is dense");
  }
  ModelShape shard = shape;
  if (parallelism.gpus == 1) return shard;
  shard.vocabulary = ceil_div(shape.vocabulary, parallelism.gpus);
  for (Layer& layer : shard.layers) {
    std::visit(Slicer{parallelism}, layer.mixer);
    std::visit(Slicer{parallelism}, layer.feed_forward);
  }
  const std::vector<detail::TensorSpec> whole = detail::tensors_of(shape);
  const std::vector<detail::TensorSpec> slices = detail::tensors_of(shard);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    if (!whole[i].stored) continue;
    Bytes& bytes = shard.stored.at(whole[i].name).bytes;
    bytes = static_cast<Bytes>(static_cast<double>(bytes) * slices[i].elements() / whole[i].elements());
  }
  return shard;
}

}  // namespace serve
