#pragma once
// A model's layers, and the sizes and switches that they share.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/types.hpp>
#include <serve/model/layers.hpp>
#include <serve/model/stored_format.hpp>

namespace serve {

/// A mixture of experts counts with the dense family whose attention it has, as Mixtral does with Llama.
enum class Family { qwen3_5, llama, qwen2, qwen3, gpt_oss, deepseek, minimax };

struct ModelShape {
  Family family = Family::qwen3_5;
  int hidden = 0;
  int vocabulary = 0;
  Tokens max_positions = 0;
  std::vector<Layer> layers;
  float norm_epsilon = 1e-6F;
  bool zero_centred_norms = false;  ///< Norms multiply by 1 + w. DeltaNet's gated norm never does.
  bool tied_head = false;           ///< The output head is the embedding matrix.
  /// Each matrix of a quantized checkpoint, by its name in tensors_of(). Empty for any other model.
  std::map<std::string, detail::StoredFormat> stored;
  /// The last of `layers` is the MTP head's. It keeps keys and values like any other, but runs apart. See with_mtp().
  bool mtp = false;

  int own_layers() const { return static_cast<int>(layers.size()) - (mtp ? 1 : 0); }
  int recurrent_layers() const {
    return static_cast<int>(std::count_if(layers.begin(), layers.end(), [](auto& one) { return one.is_recurrent(); }));
  }
  int attention_layers() const { return static_cast<int>(layers.size()) - recurrent_layers(); }
  bool hybrid() const { return recurrent_layers() > 0; }
  bool has_experts() const { return first<ExpertsShape>(&Layer::feed_forward).experts > 0; }
  /// How many earlier layers are recurrent if this one is, or attend if this one does.
  int ordinal_of(int layer) const {
    const auto is_alike = [&](const Layer& other) { return other.is_recurrent() == layers[layer].is_recurrent(); };
    return static_cast<int>(std::count_if(layers.begin(), layers.begin() + layer, is_alike));
  }

  // Of the first layer that has one, and all zero if none has. A real back end needs all to be alike.
  const AttentionShape& attention() const { return first<AttentionShape>(&Layer::mixer); }
  const DeltaNetShape& delta_net() const { return first<DeltaNetShape>(&Layer::mixer); }
  const MlpShape& mlp() const { return first<MlpShape>(&Layer::feed_forward); }
  /// The number of (attention layer, KV head) pairs.
  int layer_heads() const { return attention_layers() * attention().kv_heads; }

  bool operator==(const ModelShape&) const = default;

 private:
  template <class Kind, class Half>
  const Kind& first(Half Layer::* half) const {
    static constexpr Kind absent{};
    for (const Layer& layer : layers) {
      if (const Kind* found = std::get_if<Kind>(&(layer.*half))) return *found;
    }
    return absent;
  }
};

/// Layers that keep alike, and so can be given memory together.
struct CacheGroup {
  CacheShape keeps;
  std::vector<int> layers;
};

/// In the order of their first layers.
std::vector<CacheGroup> cache_groups(const ModelShape& shape);

/// A model's operations, over all its layers.
struct ModelWork : MixerWork {
  double per_token = 0;  ///< In the layers' matrices, without the embedding and the head.
};

ModelWork work_of(const ModelShape& shape);

/// The one size of the model's sliding windows, if it has any. Throws InputError if they differ.
std::optional<Tokens> sliding_window(const ModelShape& shape);
bool all_layers_slide(const ModelShape& shape);

/// How a model is spread over the GPUs of one node.
struct Parallelism {
  int gpus = 1;          ///< Each has a slice of every matrix.
  bool experts = false;  ///< But of the experts, each has some whole.
};

/// What one of the GPUs holds. KV heads are replicated where there are too few, and a latent cache always is. Experts
/// are sliced here either way, as the bytes are the same. Throws InputError if the heads cannot be dealt out evenly.
ModelShape shard_of(const ModelShape& shape, const Parallelism& parallelism);

namespace detail {
/// The kind of layer that no kernel runs, in words; empty if the model has none.
std::string_view simulated_only(const ModelShape& shape);
/// Throws InputError, naming `backend`, for such a layer.
void require_runnable_layers(const ModelShape& shape, std::string_view backend);
}  // namespace detail

}  // namespace serve
