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
constexpr int most_experts = 1 << 14;

/// A `model_type`.
struct Architecture {
  std::string_view type;
  Family family;
  const char* experts_key = nullptr;  ///< Where a mixture has the number of its experts.
  bool like_mistral = false;
};

constexpr Architecture architectures[] = {{"qwen3_5", Family::qwen3_5},
                                          {"qwen3_5_text", Family::qwen3_5},
                                          {"llama", Family::llama},
                                          {"mistral", Family::llama, nullptr, true},
                                          {"qwen2", Family::qwen2},
                                          {"qwen3", Family::qwen3},
                                          {"qwen3_moe", Family::qwen3, "num_experts"},
                                          {"qwen3_5_moe", Family::qwen3_5, "num_experts"},
                                          {"qwen3_5_moe_text", Family::qwen3_5, "num_experts"},
                                          {"mixtral", Family::llama, "num_local_experts", true},
                                          {"gpt_oss", Family::gpt_oss, "num_local_experts"},
                                          {"minimax_m2", Family::minimax, "num_local_experts"},
                                          {"deepseek_v2", Family::deepseek, "n_routed_experts"},
                                          {"deepseek_v3", Family::deepseek, "n_routed_experts"},
                                          {"kimi_k2", Family::deepseek, "n_routed_experts"}};

const Architecture& read_architecture(const Fields& config) {
  const auto* found = std::ranges::find(architectures, config.text("model_type"), &Architecture::type);
  if (found != std::end(architectures)) return *found;
  config.refuse("model_type",
                "unsupported architecture; the supported ones are qwen3_5, llama, mistral, qwen2 and qwen3, and on sim "
                "qwen3_moe, qwen3_5_moe, mixtral, gpt_oss, minimax_m2, deepseek_v2, deepseek_v3 and kimi_k2");
}

void refuse_unsupported(const Fields& config, const Architecture& architecture) {
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.refuse("hidden_act", "the only activation is silu");
  if (config.flag("use_sliding_window", false)) config.refuse("use_sliding_window", "it is unsupported");
  if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "Qwen3.5 needs its attention gate");
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "attention is always causal");
  for (const char* key : {"attention_chunk_size", "per_layer_config", "kv_sharing_modes", "num_experts",
                          "num_local_experts", "attn_logit_softcapping", "final_logit_softcapping"}) {
    if (architecture.experts_key != nullptr && std::string_view(key).ends_with("experts")) continue;
    const Json* value = config.find(key);
    if (value != nullptr && !value->empty() && *value != 0) config.refuse(key, "it is unsupported");
  }
  if (config.positive("logit_scale", 1) != 1) config.refuse("logit_scale", "it is unsupported");
}

/// Mistral has a window unless its config says null. One that spans the model's length never slides.
std::optional<Tokens> read_window(const Fields& config, const Architecture& architecture, Tokens max_positions) {
  if (architecture.family != Family::llama && architecture.family != Family::gpt_oss) return std::nullopt;
  int usual = most_positions;
  if (architecture.type == "mistral" && !config.all().contains("sliding_window")) usual = 4096;
  if (architecture.family == Family::gpt_oss) usual = 128;
  const Tokens window = config.size("sliding_window", most_positions, usual);
  return window < max_positions ? std::optional(window) : std::nullopt;
}

/// For each layer, whether it is of the family's full kind. The other kind is recurrent in Qwen3.5, and slides in
/// gpt-oss.
std::vector<bool> read_layer_types(const Fields& config, Family family) {
  const int count = config.size("num_hidden_layers", most_layers);
  int interval = 1;
  Json other = "full_attention";
  if (family == Family::qwen3_5) {
    interval = config.size("full_attention_interval", most_layers, 4);
    other = "linear_attention";
  } else if (family == Family::gpt_oss) {
    interval = 2;
    other = "sliding_attention";
  }
  const Json* types = config.find("layer_types");
  if (types != nullptr && (!types->is_array() || std::ssize(*types) != count)) {
    config.refuse("layer_types", fmt::format("expected a list of {} layers, as num_hidden_layers says", count));
  }
  std::vector<bool> is_full;
  for (int layer = 0; layer < count; ++layer) {
    const Json regular = (layer + 1) % interval == 0 ? Json("full_attention") : other;
    const Json& type = types == nullptr ? regular : (*types)[layer];
    if (type != "full_attention" && type != other) {
      config.refuse("layer_types", fmt::format("layer {} has the unsupported type {}", layer, excerpt(type)));
    }
    is_full.push_back(type == "full_attention");
  }
  if (std::ranges::count(is_full, true) == 0) {
    config.refuse("layer_types", "a model needs at least one full_attention layer");
  }
  return is_full;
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
  } else if (family == Family::qwen3 || family == Family::minimax) {
    usual_size = 128;
  } else if (family == Family::gpt_oss) {
    usual_size = 64;
  } else if (hidden % attention.query_heads == 0 && hidden / attention.query_heads <= largest_head) {
    usual_size = hidden / attention.query_heads;
  }
  attention.head_size = config.size("head_dim", largest_head, usual_size);
  attention.gated = family == Family::qwen3_5;
  attention.qk_norm = family == Family::qwen3_5 || family == Family::qwen3;
  attention.output_bias =
      family != Family::qwen2 && !is_mistral && config.flag("attention_bias", family == Family::gpt_oss);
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

/// 0 if it is absent, or 0.
int size_or_none(const Fields& config, const std::string& key, int most) {
  const Json* value = config.find(key);
  return value == nullptr || *value == 0 ? 0 : config.size(key, most);
}

LatentAttentionShape read_latent_attention(const Fields& config) {
  return {.heads = config.size("num_attention_heads", most_heads),
          .query_rank = size_or_none(config, "q_lora_rank", widest_layer),
          .kv_rank = config.size("kv_lora_rank", widest_layer),
          .key_size = config.size("qk_nope_head_dim", largest_head),
          .rotary_size = config.size("qk_rope_head_dim", largest_head),
          .value_size = config.size("v_head_dim", largest_head)};
}

std::vector<Mixer> read_mixers(const Fields& config, const Architecture& architecture, const ModelShape& shape) {
  const std::vector<bool> is_full = read_layer_types(config, shape.family);
  std::vector<Mixer> mixers;
  if (shape.family == Family::deepseek) {
    mixers.assign(is_full.size(), read_latent_attention(config));
    return mixers;
  }
  AttentionShape attention = read_attention(config, shape.family, architecture.like_mistral, shape.hidden);
  // No kernel runs a mixture, and how its heads rotate changes no cost.
  if (architecture.experts_key == nullptr) read_rope(config, shape, attention);
  const std::optional<Tokens> window = read_window(config, architecture, shape.max_positions);
  for (const bool full : is_full) {
    attention.window = full && shape.family == Family::gpt_oss ? std::nullopt : window;
    mixers.push_back(!full && shape.family == Family::qwen3_5 ? Mixer(read_delta_net(config)) : Mixer(attention));
  }
  return mixers;
}

ExpertsShape read_experts(const Fields& config, const Architecture& architecture) {
  // Since transformers 5, Qwen's mixtures are saved with the other spelling.
  const char* key = config.find(architecture.experts_key) != nullptr || config.find("num_local_experts") == nullptr
                        ? architecture.experts_key
                        : "num_local_experts";
  ExpertsShape mixture{.experts = config.size(key, most_experts), .bias = architecture.family == Family::gpt_oss};
  mixture.active = config.size("num_experts_per_tok", mixture.experts);
  const bool has_own_size = config.find("moe_intermediate_size") != nullptr;
  mixture.intermediate = config.size(has_own_size ? "moe_intermediate_size" : "intermediate_size", widest_layer);
  mixture.shared_intermediate = size_or_none(config, "shared_expert_intermediate_size", widest_layer) +
                                size_or_none(config, "shared_intermediate_size", widest_layer) +
                                size_or_none(config, "n_shared_experts", most_heads) * mixture.intermediate;
  if (std::int64_t{mixture.experts} * mixture.intermediate > largest_vocabulary) {
    config.refuse(key, fmt::format("the experts together may be {} wide", largest_vocabulary));
  }
  return mixture;
}

FeedForward read_feed_forward(const Fields& config, const Architecture& architecture, int layer) {
  const Json* listed = config.find("mlp_only_layers");
  const bool is_dense = architecture.experts_key == nullptr ||
                        layer < size_or_none(config, "first_k_dense_replace", most_layers) ||
                        (layer + 1) % config.size("decoder_sparse_step", most_layers, 1) != 0 ||
                        (listed != nullptr && std::ranges::count(*listed, Json(layer)) > 0);
  if (!is_dense) return read_experts(config, architecture);
  return MlpShape{config.size("intermediate_size", widest_layer),
                  architecture.type == "llama" && config.flag("mlp_bias", false)};
}

}  // namespace

ModelShape read_shape(const std::filesystem::path& config_file) {
  const Json json = read_object(config_file);
  const Fields top(json, config_file.string() + ": ");
  const Architecture& architecture = read_architecture(top);
  ModelShape shape{.family = architecture.family};
  const bool nested = shape.family == Family::qwen3_5 && top.find("text_config") != nullptr;
  const Fields config = nested ? top.object("text_config") : top;
  refuse_unsupported(top, architecture);
  refuse_unsupported(config, architecture);
  // For its refusals, which should come before any download.
  if (architecture.experts_key == nullptr) read_quantization(config_file);

  shape.hidden = config.size("hidden_size", widest_layer);
  shape.vocabulary = config.size("vocab_size", largest_vocabulary);
  const int llamas_positions = architecture.like_mistral ? 131072 : 2048;
  const int usual_positions = shape.family == Family::llama ? llamas_positions : 32768;
  shape.max_positions = config.size("max_position_embeddings", most_positions, usual_positions);
  for (const Mixer& mixer : read_mixers(config, architecture, shape)) {
    shape.layers.push_back({mixer, read_feed_forward(config, architecture, static_cast<int>(shape.layers.size()))});
  }
  const double epsilon = config.positive("rms_norm_eps", 1e-6);
  if (epsilon >= 1) config.refuse("rms_norm_eps", "it must be below 1");
  shape.norm_epsilon = static_cast<float>(epsilon);
  shape.zero_centred_norms = shape.family == Family::qwen3_5;
  shape.tied_head = top.flag("tie_word_embeddings", config.flag("tie_word_embeddings", false));
  return shape;
}

}  // namespace serve::detail
