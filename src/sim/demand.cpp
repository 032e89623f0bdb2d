#include <algorithm>
#include <map>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/model/tensors.hpp>
#include <serve/sim/demand.hpp>

#include "src/support/words.hpp"

namespace serve {
namespace {

using detail::TensorSpec;

/// Engines join these to the matrix before them, which has the same input.
bool joins_a_call(Role role) {
  return role == Role::attention_key || role == Role::attention_value || role == Role::mlp_up ||
         role == Role::delta_gate;
}

NativeFormat native_format_of(const detail::StoredFormat& stored) {
  using Codes = detail::StoredFormat::Codes;
  if (stored.codes == Codes::fp4) return NativeFormat::fp4;
  if (stored.codes != Codes::fp8) return NativeFormat::none;
  return stored.block_scales ? NativeFormat::fp8_block : NativeFormat::fp8;
}

Matrices::Part part_of(const TensorSpec& matrix, Role role, const CodecTable& codecs) {
  const AnyCodec codec = detail::codec_of(matrix, codecs);
  Form form = codec.lowered().form();
  CodecCost cost = codec.cost();
  if (matrix.stored && matrix.stored->quantized() && detail::stays_as_stored(matrix, codecs)) {
    // It counts at its size in the files, and so not at the rate of the fp32 that it may be widened to.
    if (form == Form::fp32) form = Form::generic;
    cost = {.native = native_format_of(*matrix.stored)};
  }
  const auto weights = static_cast<double>(matrix.elements());
  const double calls = joins_a_call(role) ? 0 : 1;
  return {form, cost.native, weights, weights * cost.decode, calls, calls * static_cast<double>(matrix.dims[1])};
}

void add_weights(const ModelShape& shard, const CodecTable& codecs, ModelDemand& demand) {
  std::map<int, double> feed_forward_values;
  for (const TensorSpec& tensor : detail::tensors_of(shard)) {
    if (!tensor.role) {
      (tensor.is_of_experts() ? demand.experts.matrices : demand.dense).bytes +=
          static_cast<double>(tensor.elements() * sizeof(float));
      continue;
    }
    const Role role = *tensor.role;
    const auto bytes = static_cast<double>(detail::nominal_bytes(tensor, codecs));
    const Matrices::Part part = part_of(tensor, role, codecs);
    if (role == Role::embedding) {
      demand.embedding_bytes += bytes;
    } else if (role == Role::head) {
      demand.head.add(part, bytes);
    } else {
      (tensor.is_of_experts() ? demand.experts.matrices : demand.dense).add(part, bytes);
      if (tensor.layer == shard.own_layers() && !tensor.is_of_experts()) demand.mtp.add(part, bytes);
      const auto values = static_cast<double>(tensor.dims[0] + tensor.dims[1]);
      if (!tensor.is_of_experts()) demand.row_values += values;  // The experts' kernels do their own.
      if (role == Role::mlp_gate || role == Role::mlp_up || role == Role::mlp_down) {
        feed_forward_values[tensor.layer] += shard.hidden + (values - shard.hidden) * tensor.share;
        demand.widest_values = std::max(demand.widest_values, feed_forward_values[tensor.layer]);
      }
    }
  }
}

/// For `--weight-memory`: all the weights take `size`, of which the layers get what the rest leaves.
void resize_layers(ModelDemand& demand, Bytes size, double vision) {
  const auto outside_layers = static_cast<Bytes>(demand.head.bytes + demand.embedding_bytes + vision);
  if (size <= outside_layers) {
    throw InputError(fmt::format("--weight-memory: {} leaves nothing for the layers; the model's other parts take {}",
                                 detail::format_size(size), detail::format_size(outside_layers)));
  }
  const auto layers = static_cast<double>(size - outside_layers);
  double& experts = demand.experts.matrices.bytes;
  experts *= layers / (experts + demand.dense.bytes);
  demand.dense.bytes = layers - experts;
}

void add_attention(const Layer& layer, const KvCacheShape& cache, int index, const CodecTable& codecs,
                   ModelDemand& demand) {
  const detail::SparseRead* sparse = codecs.sparse_read(index);
  AttentionDemand& kind = cache.window ? demand.sliding : sparse != nullptr ? demand.sparse.layers : demand.full;
  const Tokens tokens = fitting_block_size(codecs, 1);
  if (sparse != nullptr) {
    const double page = sparse->budget.page;
    demand.sparse.tokens = sparse->budget.first_position() - (sparse->budget.page - 1) / 2;
    demand.sparse.summary_bytes += static_cast<double>(cache.heads * sparse->summary_bytes(cache.key_size)) / page;
    demand.sparse.scoring_operations += layer.work().per_pair / 2 * sparse->vectors / page;
  }
  const bool is_fp8 =
      codecs.keys(index).cost().native == NativeFormat::fp8 && codecs.values(index).cost().native == NativeFormat::fp8;
  kind.is_fp8 = is_fp8 && (kind.is_fp8 || kind.layers == 0);
  ++kind.layers;
  for (const auto& [codec, size] :
       {std::pair{codecs.keys(index), cache.key_size}, {codecs.values(index), cache.value_size}}) {
    kind.bytes += static_cast<double>(cache.heads * codec.bytes(tokens, size)) / static_cast<double>(tokens);
    const bool is_packed = codec.packed_cache().form != detail::CacheForm::generic;
    (is_packed ? kind.decoding.packed : kind.decoding.generic) += codec.cost().decode * cache.heads * size;
    kind.encoding.generic += codec.cost().encode * cache.heads * size;
  }
  kind.decode_operations += layer.work().per_pair;
  kind.prefill_operations += layer.work().per_prefill_pair;
  if (const auto* latent = std::get_if<LatentAttentionShape>(&layer.mixer)) {
    kind.heads += latent->heads;
    kind.query_values += latent->heads * (latent->key_size + latent->rotary_size);
  } else {
    kind.heads += std::get<AttentionShape>(layer.mixer).query_heads;
    kind.query_values += std::get<AttentionShape>(layer.mixer).query_width();
  }
}

void add_layers(const ModelShape& shard, const CodecTable& codecs, ModelDemand& demand) {
  for (int index = 0; index < std::ssize(shard.layers); ++index) {
    const Layer& layer = shard.layers[index];
    if (const auto* net = std::get_if<DeltaNetShape>(&layer.mixer)) {
      const CodecCost& cost = codecs.state().cost();
      ++demand.state.layers;
      demand.state.update_operations += net->work().per_update;
      CodecWork& coding = demand.state.coding;
      (codecs.state().packed_state().bits > 0 ? coding.packed : coding.generic) +=
          (cost.decode + cost.encode / codecs.state_period()) * net->key_size * net->value_width();
    } else {
      const CacheShape cache = layer.cache();
      add_attention(layer, std::get<KvCacheShape>(cache), index, codecs, demand);
    }
    if (const auto* mixture = std::get_if<ExpertsShape>(&layer.feed_forward)) {
      ExpertsDemand& experts = demand.experts;
      if (experts.layers++ > 0 && (experts.experts != mixture->experts || experts.active != mixture->active)) {
        throw InputError("the back end 'sim' cannot run mixtures of several numbers of experts in one model");
      }
      experts.experts = mixture->experts;
      experts.active = mixture->active;
      experts.hidden = shard.hidden;
      experts.intermediate = mixture->intermediate;
    }
  }
}

}  // namespace

void Matrices::add(const Part& part, double its_bytes) {
  bytes += its_bytes;
  const auto alike =
      std::ranges::find_if(parts, [&](const Part& one) { return one.form == part.form && one.native == part.native; });
  if (alike == parts.end()) return parts.push_back(part);
  alike->weights += part.weights;
  alike->unpacking += part.unpacking;
  alike->calls += part.calls;
  alike->inputs += part.inputs;
}

ModelDemand ModelDemand::of(const ModelShape& whole, const CodecTable& codecs, const Parallelism& parallelism,
                            std::optional<Bytes> weight_memory, double vision_weights) {
  const ModelShape shard = shard_of(whole, parallelism);
  ModelDemand demand{.gpus = parallelism.gpus,
                     .layers = static_cast<int>(shard.layers.size()),
                     .hidden = shard.hidden,
                     .vocabulary = whole.vocabulary,
                     .multimodal = shard.family == Family::qwen3_5};
  demand.experts.gpus = parallelism.experts ? parallelism.gpus : 1;
  if (shard.family == Family::minimax && demand.gpus > 1) demand.norms_across_gpus = demand.layers;
  CodecTable of_weights = codecs;
  if (weight_memory) {
    of_weights.set_weights(Role::embedding, Bf16Codec{});
    of_weights.set_weights(Role::head, Bf16Codec{});
  }
  add_weights(shard, of_weights, demand);
  if (weight_memory) resize_layers(demand, *weight_memory, demand.multimodal ? vision_weights : 0);
  add_layers(shard, codecs, demand);

  const Footprint sizes = footprint(shard, codecs, fitting_block_size(codecs, 1));
  demand.kv_window_bytes = static_cast<double>(sizes.kv_window);
  demand.state.bytes = static_cast<double>(sizes.recurrent());
  demand.state.traffic = static_cast<double>(sizes.state_traffic);
  demand.copy_bytes = static_cast<double>(sizes.slot + sizes.saved_state);
  return demand;
}

}  // namespace serve
