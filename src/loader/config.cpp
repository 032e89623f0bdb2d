// A field that may be left out takes the default that transformers gives it.
#include <fmt/format.h>

#include "src/loader/fields.hpp"
#include "src/loader/model_files.hpp"

namespace serve::detail {
namespace {

// Far above any published model, and low enough that every width fits an int and every byte count 63 bits.
constexpr int most_layers = 1024;
constexpr int most_heads = 1024;
constexpr int largest_head = 4096;
constexpr int widest_layer = 1 << 20;
constexpr int largest_vocabulary = 1 << 24;
constexpr int most_positions = 1 << 30;
constexpr int most_conv_taps = 16;

Family read_family(const Fields& config) {
  const std::string type = config.text("model_type");
  if (type == "qwen3_5" || type == "qwen3_5_text") return Family::qwen3_5;
  if (type == "llama" || type == "mistral") return Family::llama;
  if (type == "qwen2") return Family::qwen2;
  if (type == "qwen3") return Family::qwen3;
  config.refuse("model_type",
                "unsupported architecture; the supported ones are qwen3_5, llama, mistral, qwen2 and qwen3");
}

void refuse_unsupported(const Fields& config) {
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.refuse("hidden_act", "the only activation is silu");
  if (config.flag("use_sliding_window", false)) config.refuse("use_sliding_window", "sliding windows are unsupported");
  if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "Qwen3.5 needs its attention gate");
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "attention is always causal");
  for (const char* key : {"attention_chunk_size", "per_layer_config", "kv_sharing_modes", "num_experts",
                          "num_local_experts", "attn_logit_softcapping", "final_logit_softcapping"}) {
    const Json* value = config.find(key);
    if (value != nullptr && !value->empty() && *value != 0) config.refuse(key, "it is unsupported");
  }
  if (config.positive("logit_scale", 1) != 1) config.refuse("logit_scale", "it is unsupported");
}

/// Mistral has a window unless its config says null. One that spans the model's length never slides.
void refuse_sliding_window(const Fields& config, bool is_mistral, Tokens max_positions) {
  constexpr int mistrals_window = 4096;
  const bool is_unstated = is_mistral && !config.all().contains("sliding_window");
  const auto window = config.size("sliding_window", most_positions, is_unstated ? mistrals_window : most_positions);
  if (window < max_positions) {
    config.refuse(
        "sliding_window",
        fmt::format("sliding windows are unsupported, and this one has {0} tokens; set max_position_embeddings to {0}",
                    window));
  }
}

/// For each layer, whether it attends.
std::vector<bool> read_layer_types(const Fields& config, Family family) {
  const bool hybrid = family == Family::qwen3_5;
  const int count = config.size("num_hidden_layers", most_layers);
  const int interval = hybrid ? config.size("full_attention_interval", most_layers, 4) : 1;
  const Json* types = config.find("layer_types");
  if (types != nullptr && (!types->is_array() || std::ssize(*types) != count)) {
    config.refuse("layer_types", fmt::format("expected a list of {} layers, as num_hidden_layers says", count));
  }
  std::vector<bool> attends;
  for (int layer = 0; layer < count; ++layer) {
    const Json regular = (layer + 1) % interval == 0 ? "full_attention" : "linear_attention";
    const Json& type = types == nullptr ? regular : (*types)[layer];
    if (type != "full_attention" && (type != "linear_attention" || !hybrid)) {
      config.refuse("layer_types", fmt::format("layer {} has the unsupported type {}", layer, excerpt(type)));
    }
    attends.push_back(type == "full_attention");
  }
  if (std::ranges::count(attends, true) == 0) {
    config.refuse("layer_types", "a model needs at least one full_attention layer");
  }
  return attends;
}

RopeScaling read_llama3_scaling(const Fields& rope, Tokens max_positions) {
  const RopeScaling scaling{
      .factor = rope.positive("factor"),
      .low_frequency_factor = rope.positive("low_freq_factor"),
      .high_frequency_factor = rope.positive("high_freq_factor"),
      .original_positions = rope.positive("original_max_position_embeddings", max_positions),
  };
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    rope.refuse("high_freq_factor", "it must be above low_freq_factor");
  }
  return scaling;
}

/// Before transformers 5 the variant was in `rope_scaling` and the rest at the top. If a file has both spellings, the
/// older one is somebody's edit, and counts.
void read_rope(const Fields& config, const ModelShape& shape, AttentionShape& attention) {
  const bool hybrid = shape.family == Family::qwen3_5;
  const Json* older = config.find("rope_scaling");
  const Fields rope = config.object(older != nullptr && !older->empty() ? "rope_scaling" : "rope_parameters");
  const auto holder = [&](const std::string& key) { return rope.find(key) != nullptr ? rope : config; };

  const std::string type_key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "llama3" && !hybrid) {
    attention.rope_scaling = read_llama3_scaling(rope, shape.max_positions);
  } else if (type != "default") {
    rope.refuse(type_key, hybrid ? "unsupported rope type; Qwen3.5 supports only default"
                                 : "unsupported rope type; the supported ones are default and llama3");
  }
  attention.rope_theta = holder("rope_theta").positive("rope_theta", 10000);

  const std::string share_key = "partial_rotary_factor";
  const double share = holder(share_key).positive(share_key, hybrid ? 0.25 : 1);
  if (share > 1) holder(share_key).refuse(share_key, "it cannot be above 1");
  if (share < 1 && !hybrid) holder(share_key).refuse(share_key, "only Qwen3.5 rotates a part of each head");
  attention.rotary_size = static_cast<int>(attention.head_size * share);
  if (attention.rotary_size == 0 || attention.rotary_size % 2 != 0) {
    config.refuse("head_dim",
                  fmt::format("{} values of a head would rotate, but they go in pairs", attention.rotary_size));
  }
}

AttentionShape read_attention(const Fields& config, Family family, bool is_mistral, int hidden) {
  AttentionShape attention;
  attention.query_heads = config.size("num_attention_heads", most_heads);
  const bool has_mistrals_heads = is_mistral && !config.all().contains("num_key_value_heads");
  attention.kv_heads = config.size("num_key_value_heads", most_heads, has_mistrals_heads ? 8 : attention.query_heads);
  if (attention.query_heads % attention.kv_heads != 0) {
    config.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", attention.query_heads));
  }
  std::optional<int> usual_size;
  if (family == Family::qwen3_5) {
    usual_size = 256;
  } else if (family == Family::qwen3) {
    usual_size = 128;
  } else if (hidden % attention.query_heads == 0 && hidden / attention.query_heads <= largest_head) {
    usual_size = hidden / attention.query_heads;
  }
  attention.head_size = config.size("head_dim", largest_head, usual_size);
  attention.gated = family == Family::qwen3_5;
  attention.qk_norm = family == Family::qwen3_5 || family == Family::qwen3;
  attention.output_bias = family != Family::qwen2 && !is_mistral && config.flag("attention_bias", false);
  attention.qkv_bias = family == Family::qwen2 || attention.output_bias;
  return attention;
}

DeltaNetShape read_delta_net(const Fields& config) {
  const DeltaNetShape net{
      .key_heads = config.size("linear_num_key_heads", most_heads, 16),
      .value_heads = config.size("linear_num_value_heads", most_heads, 32),
      .key_size = config.size("linear_key_head_dim", largest_head, 128),
      .value_size = config.size("linear_value_head_dim", largest_head, 128),
      .conv_taps = config.size("linear_conv_kernel_dim", most_conv_taps, 4),
  };
  if (net.value_heads % net.key_heads != 0) {
    config.refuse("linear_num_key_heads", fmt::format("it must divide the {} value heads", net.value_heads));
  }
  if (net.conv_taps < 2) config.refuse("linear_conv_kernel_dim", "a convolution needs at least 2 taps");
  return net;
}

}  // namespace

ModelShape read_shape(const std::filesystem::path& config_file) {
  const Json json = read_object(config_file);
  const Fields top(json, config_file.string() + ": ");
  ModelShape shape;
  shape.family = read_family(top);
  const bool nested = shape.family == Family::qwen3_5 && top.find("text_config") != nullptr;
  const Fields config = nested ? top.object("text_config") : top;
  refuse_unsupported(top);
  refuse_unsupported(config);
  read_quantization(config_file);  // For its refusals, which should come before any download.

  shape.hidden = config.size("hidden_size", widest_layer);
  MlpShape mlp{config.size("intermediate_size", widest_layer)};
  shape.vocabulary = config.size("vocab_size", largest_vocabulary);
  const bool is_mistral = top.text("model_type") == "mistral";
  const int llamas_positions = is_mistral ? 131072 : 2048;
  const int usual_positions = shape.family == Family::llama ? llamas_positions : 32768;
  shape.max_positions = config.size("max_position_embeddings", most_positions, usual_positions);
  if (shape.family == Family::llama) refuse_sliding_window(config, is_mistral, shape.max_positions);
  const std::vector<bool> attends = read_layer_types(config, shape.family);
  AttentionShape attention = read_attention(config, shape.family, is_mistral, shape.hidden);
  read_rope(config, shape, attention);
  mlp.bias = shape.family == Family::llama && !is_mistral && config.flag("mlp_bias", false);
  for (const bool layer_attends : attends) {
    shape.layers.push_back({layer_attends ? Mixer(attention) : Mixer(read_delta_net(config)), mlp});
  }
  const double epsilon = config.positive("rms_norm_eps", 1e-6);
  if (epsilon >= 1) config.refuse("rms_norm_eps", "it must be below 1");
  shape.norm_epsilon = static_cast<float>(epsilon);
  shape.zero_centred_norms = shape.family == Family::qwen3_5;
  shape.tied_head = top.flag("tie_word_embeddings", config.flag("tie_word_embeddings", false));
  return shape;
}

}  // namespace serve::detail
