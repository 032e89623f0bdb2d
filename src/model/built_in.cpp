// The shapes of published models, for runs that need their sizes and not their weights.

#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/model.hpp>

#include "src/model/checkpoint.hpp"

namespace serve {
namespace {

/// What differs between the dense Qwen3.5 models.
struct Qwen35Size {
  int hidden = 0;
  int intermediate = 0;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int value_heads = 0;
  bool tied_head = false;
};

Model qwen3_5(std::string name, const Qwen35Size& size) {
  const AttentionShape attention{.query_heads = size.query_heads,
                                 .kv_heads = size.kv_heads,
                                 .head_size = 256,
                                 .rotary_size = 64,
                                 .rope_theta = 1e7,
                                 .gated = true,
                                 .qk_norm = true};
  const DeltaNetShape delta_net{
      .key_heads = 16, .value_heads = size.value_heads, .key_size = 128, .value_size = 128, .conv_taps = 4};
  ModelShape shape{.family = Family::qwen3_5,
                   .hidden = size.hidden,
                   .vocabulary = 248320,
                   .max_positions = 262144,
                   .zero_centred_norms = true,
                   .tied_head = size.tied_head};
  for (int layer = 0; layer < size.layers; ++layer) {
    shape.layers.push_back({layer % 4 == 3 ? Mixer(attention) : Mixer(delta_net), MlpShape{size.intermediate}});
  }
  return {.name = std::move(name), .shape = shape, .stop_tokens = {248044, 248046}, .text_vocabulary = 248077};
}

Model qwen2_5_7b() {
  const AttentionShape attention{
      .query_heads = 28, .kv_heads = 4, .head_size = 128, .rotary_size = 128, .rope_theta = 1e6, .qkv_bias = true};
  const ModelShape shape{.family = Family::qwen2,
                         .hidden = 3584,
                         .vocabulary = 152064,
                         .max_positions = 32768,
                         .layers = std::vector(28, Layer{attention, MlpShape{18944}})};
  return {.name = "qwen2.5-7b", .shape = shape, .stop_tokens = {151643, 151645}, .text_vocabulary = 151665};
}

/// What differs between the Llama models on which most papers on serving were measured.
struct LlamaSize {
  int hidden = 0;
  int intermediate = 0;
  int layers = 0;
  int kv_heads = 0;
  int vocabulary = 0;
  int max_positions = 0;
  double rope_theta = 0;
};

Model llama(std::string name, const LlamaSize& size) {
  constexpr int head_size = 128;
  const AttentionShape attention{.query_heads = size.hidden / head_size,
                                 .kv_heads = size.kv_heads,
                                 .head_size = head_size,
                                 .rotary_size = head_size,
                                 .rope_theta = size.rope_theta};
  const Layer layer{attention, MlpShape{size.intermediate}};
  return synthetic_model(std::move(name), {.family = Family::llama,
                                           .hidden = size.hidden,
                                           .vocabulary = size.vocabulary,
                                           .max_positions = size.max_positions,
                                           .layers = std::vector(size.layers, layer)});
}

std::vector<Model> catalogue() {
  return {
      qwen3_5("qwen3.5-0.8b", {1024, 3584, 24, 8, 2, 16, true}),
      qwen3_5("qwen3.5-2b", {2048, 6144, 24, 8, 2, 16, true}),
      qwen3_5("qwen3.5-4b", {2560, 9216, 32, 16, 4, 32, true}),
      qwen3_5("qwen3.5-9b", {4096, 12288, 32, 16, 4, 32, false}),
      qwen3_5("qwen3.5-27b", {5120, 17408, 64, 24, 4, 48, false}),
      qwen2_5_7b(),
      llama("llama-2-7b", {4096, 11008, 32, 32, 32000, 4096, 1e4}),
      llama("llama-2-13b", {5120, 13824, 40, 40, 32000, 4096, 1e4}),
      llama("llama-3.1-8b", {4096, 14336, 32, 8, 128256, 131072, 5e5}),
  };
}

}  // namespace

std::optional<Model> built_in_model(std::string_view name) {
  for (Model& model : catalogue()) {
    if (model.name == name) return std::move(model);
  }
  return std::nullopt;
}

std::vector<std::string> built_in_models() {
  std::vector<std::string> names;
  for (const Model& model : catalogue()) {
    names.push_back(model.name);
  }
  return names;
}

Model with_mtp(Model model) {
  ModelShape& shape = model.shape;
  if (shape.mtp) return model;
  if (shape.family != Family::qwen3_5 || !shape.hybrid()) {
    throw InputError(fmt::format("{} has no MTP head; of the supported models, only Qwen3.5 does", model.name));
  }
  shape.layers.push_back({shape.attention(), shape.mlp()});
  shape.mtp = true;
  if (!model.synthetic()) model.checkpoint = model.checkpoint->reopened(shape);
  return model;
}

Model synthetic_model(std::string name, ModelShape shape) {
  const int vocabulary = shape.vocabulary;
  return {.name = std::move(name), .shape = std::move(shape), .text_vocabulary = vocabulary};
}

}  // namespace serve
