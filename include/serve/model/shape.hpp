#pragma once
// The sizes of a model and the switches that tell its family apart. One set of layers runs them all.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <serve/core/types.hpp>
#include <serve/model/stored_format.hpp>

namespace serve {

enum class Family { qwen3_5, llama, qwen2, qwen3 };

/// What mixes tokens in a layer. An MLP follows either.
enum class Mixer { attention, delta_net };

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

  int query_width() const { return query_heads * head_size; }
  int kv_width() const { return kv_heads * head_size; }
  bool operator==(const AttentionShape&) const = default;
};

/// Gated DeltaNet. Each value head keeps a key_size x value_size matrix, and each channel its last conv_taps - 1
/// inputs.
struct DeltaNetShape {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int conv_taps = 0;

  int key_width() const { return key_heads * key_size; }
  int value_width() const { return value_heads * value_size; }
  int conv_channels() const { return 2 * key_width() + value_width(); }
  bool operator==(const DeltaNetShape&) const = default;
};

struct ModelShape {
  Family family = Family::qwen3_5;
  int hidden = 0;
  int intermediate = 0;
  int vocabulary = 0;
  Tokens max_positions = 0;
  std::vector<Mixer> layers;
  AttentionShape attention;
  DeltaNetShape delta_net;  ///< All zero in a plain-attention model.
  float norm_epsilon = 1e-6F;
  bool zero_centred_norms = false;  ///< Norms multiply by 1 + w. DeltaNet's gated norm never does.
  bool mlp_bias = false;
  bool tied_head = false;  ///< The output head is the embedding matrix.
  /// Each matrix of a quantized checkpoint, by its name in tensors_of(). Empty for any other model.
  std::map<std::string, detail::StoredFormat> stored;
  /// The last of `layers` is the MTP head's. It keeps keys and values like any other, but runs apart. See with_mtp().
  bool mtp = false;

  int count(Mixer mixer) const { return static_cast<int>(std::count(layers.begin(), layers.end(), mixer)); }
  int own_layers() const { return static_cast<int>(layers.size()) - (mtp ? 1 : 0); }
  bool hybrid() const { return count(Mixer::delta_net) > 0; }
  /// The number of (attention layer, KV head) pairs.
  int lanes() const { return count(Mixer::attention) * attention.kv_heads; }
  bool operator==(const ModelShape&) const = default;
};

}  // namespace serve
