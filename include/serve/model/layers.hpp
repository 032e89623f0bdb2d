#pragma once
// A layer is a mixer of tokens and a feed-forward. Each kind states its weights, what it keeps of a sequence and its
// work. Footprints, the cost model and the kernels' drivers read these, and know no model by name.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <serve/core/types.hpp>
#include <serve/quant/role.hpp>

namespace serve {

/// One tensor of a layer.
struct LayerTensor {
  std::string name;                ///< As in a checkpoint, from the layer on: `mlp.up_proj.weight`.
  std::vector<std::int64_t> dims;  ///< A matrix is [outputs, inputs].
  std::optional<Role> role;        ///< Set for the matrices, which a QuantScheme encodes.
  double share = 1;                ///< Of it that one token passes through. Only experts have less than all.
};

/// What a layer keeps of each token, in pages.
struct KvCacheShape {
  int heads = 0;
  int key_size = 0;
  int value_size = 0;
  std::optional<Tokens> window;  ///< Earlier tokens are never read again.

  bool operator==(const KvCacheShape&) const = default;
};

/// What a layer keeps of a whole sequence, in a slot: a matrix for each head, and a convolution's last inputs.
struct StateShape {
  int heads = 0;
  int rows = 0;
  int columns = 0;
  int conv_tokens = 0;
  int conv_channels = 0;

  bool operator==(const StateShape&) const = default;
};

using CacheShape = std::variant<KvCacheShape, StateShape>;

/// A mixer's operations beside the products with its weights. A multiply-add counts as two.
struct MixerWork {
  double per_pair = 0;    ///< For one query and one earlier token.
  double per_update = 0;  ///< For one token's update of a recurrent state.
  double per_prefill_pair = per_pair;
};

/// Llama 3's stretch of the low rotary frequencies.
struct RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 1;
  double original_positions = 0;

  bool operator==(const RopeScaling&) const = default;
};

struct AttentionShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int rotary_size = 0;  ///< How many leading values of a head rotate; value j pairs with j + rotary_size / 2.
  double rope_theta = 10000;
  std::optional<RopeScaling> rope_scaling;
  bool gated = false;    ///< The query projection alternates, head by head, a query and its output gate.
  bool qk_norm = false;  ///< Each query and key head is normalised before it rotates.
  bool qkv_bias = false;
  bool output_bias = false;
  std::optional<Tokens> window;  ///< A sliding one.

  int query_width() const { return query_heads * head_size; }
  int kv_width() const { return kv_heads * head_size; }
  std::vector<LayerTensor> weights(int hidden) const;
  CacheShape cache() const { return KvCacheShape{kv_heads, head_size, head_size, window}; }
  /// For each value of a head, one multiply-add for the score and one for the weighted sum.
  MixerWork work() const { return {.per_pair = 4.0 * query_width()}; }
  bool operator==(const AttentionShape&) const = default;
};

/// DeepSeek's multi-head latent attention. All heads read one latent vector a token, as both key and value.
struct LatentAttentionShape {
  int heads = 0;
  int query_rank = 0;  ///< 0 if queries come straight from the residual stream.
  int kv_rank = 0;
  int key_size = 0;  ///< Without the part that rotates.
  int rotary_size = 0;
  int value_size = 0;

  std::vector<LayerTensor> weights(int hidden) const;
  CacheShape cache() const { return KvCacheShape{.heads = 1, .key_size = kv_rank + rotary_size}; }
  /// A decode attends to the latent vectors themselves. A prefill first expands them to each head's keys and values.
  MixerWork work() const {
    return {.per_pair = 2.0 * heads * (2 * kv_rank + rotary_size),
            .per_prefill_pair = 2.0 * heads * (key_size + rotary_size + value_size)};
  }
  bool operator==(const LatentAttentionShape&) const = default;
};

/// Gated DeltaNet.
struct DeltaNetShape {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int conv_taps = 0;

  int key_width() const { return key_heads * key_size; }
  int value_width() const { return value_heads * value_size; }
  int conv_channels() const { return 2 * key_width() + value_width(); }
  std::vector<LayerTensor> weights(int hidden) const;
  CacheShape cache() const { return StateShape{value_heads, key_size, value_size, conv_taps - 1, conv_channels()}; }
  /// For each value of the state: the decay, and a multiply-add each to recall, to write and to read out.
  MixerWork work() const { return {.per_update = 7.0 * key_size * value_width()}; }
  bool operator==(const DeltaNetShape&) const = default;
};

/// A dense SwiGLU.
struct MlpShape {
  int intermediate = 0;
  bool bias = false;

  std::vector<LayerTensor> weights(int hidden) const;
  bool operator==(const MlpShape&) const = default;
};

/// A mixture of `experts` SwiGLUs, of which a token uses `active`.
struct ExpertsShape {
  int experts = 0;
  int active = 0;
  int intermediate = 0;
  int shared_intermediate = 0;  ///< Of an expert that every token uses, if there is one.
  bool bias = false;

  std::vector<LayerTensor> weights(int hidden) const;
  bool operator==(const ExpertsShape&) const = default;
};

using Mixer = std::variant<AttentionShape, LatentAttentionShape, DeltaNetShape>;
using FeedForward = std::variant<MlpShape, ExpertsShape>;

struct Layer {
  Mixer mixer;
  FeedForward feed_forward;

  /// With the norm before each half.
  std::vector<LayerTensor> weights(int hidden) const;
  CacheShape cache() const {
    return std::visit([](const auto& kind) { return kind.cache(); }, mixer);
  }
  MixerWork work() const {
    return std::visit([](const auto& kind) { return kind.work(); }, mixer);
  }
  /// It keeps a state, and no keys and values.
  bool is_recurrent() const { return std::holds_alternative<DeltaNetShape>(mixer); }
  bool operator==(const Layer&) const = default;
};

}  // namespace serve
