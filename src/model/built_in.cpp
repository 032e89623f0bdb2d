// The shapes of published models, for runs that need their sizes and not their weights.

#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/model.hpp>

#include "src/model/checkpoint.hpp"

namespace serve {
namespace {

/// What differs between the Qwen3.5 models.
struct Qwen35Size {
  int hidden = 0;
  FeedForward feed_forward;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int value_heads = 0;
  bool tied_head = false;
};

Model qwen3_5(const Qwen35Size& size) {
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
    shape.layers.push_back({layer % 4 == 3 ? Mixer(attention) : Mixer(delta_net), size.feed_forward});
  }
  return {.shape = shape, .stop_tokens = {248044, 248046}, .text_vocabulary = 248077};
}

/// What differs between the models whose layers are all alike, with heads of 128.
struct PlainSize {
  int hidden = 0;
  FeedForward feed_forward;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int vocabulary = 0;
  int max_positions = 0;
  double rope_theta = 0;
  std::optional<Tokens> window;
};

Model plain(Family family, const PlainSize& size) {
  const AttentionShape attention{.query_heads = size.query_heads,
                                 .kv_heads = size.kv_heads,
                                 .head_size = 128,
                                 .rotary_size = 128,
                                 .rope_theta = size.rope_theta,
                                 .qk_norm = family == Family::qwen3,
                                 .qkv_bias = family == Family::qwen2,
                                 .window = size.window};
  return synthetic_model({}, {.family = family,
                              .hidden = size.hidden,
                              .vocabulary = size.vocabulary,
                              .max_positions = size.max_positions,
                              .layers = std::vector(size.layers, Layer{attention, size.feed_forward})});
}

Model llama(const PlainSize& size) { return plain(Family::llama, size); }

Model qwen2_5_7b() {
  Model model = plain(Family::qwen2, {3584, MlpShape{18944}, 28, 28, 4, 152064, 32768, 1e6});
  model.stop_tokens = {151643, 151645};
  model.text_vocabulary = 151665;
  return model;
}

Model qwen3(int hidden, const FeedForward& feed_forward, int layers, int query_heads, int kv_heads) {
  return plain(Family::qwen3, {hidden, feed_forward, layers, query_heads, kv_heads, 151936, 40960, 1e6});
}

Model gpt_oss(int layers, int experts) {
  AttentionShape attention{.query_heads = 64,
                           .kv_heads = 8,
                           .head_size = 64,
                           .rotary_size = 64,
                           .rope_theta = 150000,
                           .qkv_bias = true,
                           .output_bias = true};
  ModelShape shape{.family = Family::gpt_oss, .hidden = 2880, .vocabulary = 201088, .max_positions = 131072};
  for (int layer = 0; layer < layers; ++layer) {
    attention.window = layer % 2 == 0 ? std::optional<Tokens>(128) : std::nullopt;
    shape.layers.push_back({attention, ExpertsShape{experts, 4, 2880, 0, true}});
  }
  return with_quantization(synthetic_model({}, shape), "mxfp4");
}

Model deepseek_v3() {
  const LatentAttentionShape attention{
      .heads = 128, .query_rank = 1536, .kv_rank = 512, .key_size = 128, .rotary_size = 64, .value_size = 128};
  ModelShape shape{.family = Family::deepseek, .hidden = 7168, .vocabulary = 129280, .max_positions = 163840};
  shape.layers.assign(3, {attention, MlpShape{18432}});
  shape.layers.resize(61, {attention, ExpertsShape{256, 8, 2048, 2048}});
  return with_quantization(synthetic_model({}, shape), "fp8-block");
}

struct BuiltIn {
  std::string_view name;
  Model (*make)();
};

constexpr BuiltIn built_ins[] = {
    {"qwen3.5-0.8b", [] { return qwen3_5({1024, MlpShape{3584}, 24, 8, 2, 16, true}); }},
    {"qwen3.5-2b", [] { return qwen3_5({2048, MlpShape{6144}, 24, 8, 2, 16, true}); }},
    {"qwen3.5-4b", [] { return qwen3_5({2560, MlpShape{9216}, 32, 16, 4, 32, true}); }},
    {"qwen3.5-9b", [] { return qwen3_5({4096, MlpShape{12288}, 32, 16, 4, 32}); }},
    {"qwen3.5-27b", [] { return qwen3_5({5120, MlpShape{17408}, 64, 24, 4, 48}); }},
    {"qwen3.5-35b-a3b", [] { return qwen3_5({2048, ExpertsShape{256, 8, 512, 512}, 40, 16, 2, 32}); }},
    {"qwen3.5-397b-a17b", [] { return qwen3_5({4096, ExpertsShape{512, 10, 1024, 1024}, 60, 32, 2, 64}); }},
    {"qwen3-8b", [] { return qwen3(4096, MlpShape{12288}, 36, 32, 8); }},
    {"qwen3-14b", [] { return qwen3(5120, MlpShape{17408}, 40, 40, 8); }},
    {"qwen3-32b", [] { return qwen3(5120, MlpShape{25600}, 64, 64, 8); }},
    {"qwen3-30b-a3b", [] { return qwen3(2048, ExpertsShape{128, 8, 768}, 48, 32, 4); }},
    {"qwen3-235b-a22b", [] { return qwen3(4096, ExpertsShape{128, 8, 1536}, 94, 64, 4); }},
    {"qwen2.5-7b", qwen2_5_7b},
    {"llama-2-7b", [] { return llama({4096, MlpShape{11008}, 32, 32, 32, 32000, 4096, 1e4}); }},
    {"llama-2-13b", [] { return llama({5120, MlpShape{13824}, 40, 40, 40, 32000, 4096, 1e4}); }},
    {"llama-2-70b", [] { return llama({8192, MlpShape{28672}, 80, 64, 8, 32000, 4096, 1e4}); }},
    {"llama-3.1-8b", [] { return llama({4096, MlpShape{14336}, 32, 32, 8, 128256, 131072, 5e5}); }},
    {"llama-3.1-70b", [] { return llama({8192, MlpShape{28672}, 80, 64, 8, 128256, 131072, 5e5}); }},
    {"llama-3.1-405b", [] { return llama({16384, MlpShape{53248}, 126, 128, 8, 128256, 131072, 5e5}); }},
    {"mistral-7b", [] { return llama({4096, MlpShape{14336}, 32, 32, 8, 32000, 32768, 1e4, 4096}); }},
    {"mixtral-8x7b", [] { return llama({4096, ExpertsShape{8, 2, 14336}, 32, 32, 8, 32000, 32768, 1e6}); }},
    {"gpt-oss-20b", [] { return gpt_oss(24, 32); }},
    {"gpt-oss-120b", [] { return gpt_oss(36, 128); }},
    {"deepseek-v3", deepseek_v3},
    {"deepseek-r1", deepseek_v3},
};

}  // namespace

std::optional<Model> built_in_model(std::string_view name) {
  const BuiltIn* found = std::ranges::find(built_ins, name, &BuiltIn::name);
  if (found == std::end(built_ins)) return std::nullopt;
  Model model = found->make();
  model.name = name;
  return model;
}

std::vector<std::string> built_in_models() {
  std::vector<std::string> names(std::size(built_ins));
  std::ranges::transform(built_ins, names.begin(), &BuiltIn::name);
  return names;
}

Model with_mtp(Model model) {
  ModelShape& shape = model.shape;
  if (shape.mtp) return model;
  if (shape.family != Family::qwen3_5 || !shape.hybrid()) {
    throw InputError(fmt::format("{} has no MTP head here; only Qwen3.5's is modelled", model.name));
  }
  shape.layers.push_back({shape.attention(), shape.layers.back().feed_forward});
  shape.mtp = true;
  if (!model.synthetic()) model.checkpoint = model.checkpoint->reopened(shape);
  return model;
}

Model synthetic_model(std::string name, ModelShape shape) {
  const int vocabulary = shape.vocabulary;
  return {.name = std::move(name), .shape = std::move(shape), .text_vocabulary = vocabulary};
}

}  // namespace serve
