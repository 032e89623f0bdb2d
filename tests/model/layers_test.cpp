// Layers' descriptions of themselves, against the sizes that the models' makers publish.
#include <serve/backend/backends.hpp>
#include <serve/engine.hpp>
#include <serve/model/tensors.hpp>
#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>

#include "tests/support/support.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(layers)

ModelShape stack_of(int hidden, int vocabulary, std::vector<Layer> layers) {
  ModelShape shape = open_model_shape("llama-3.1-8b").shape;
  shape.hidden = hidden;
  shape.vocabulary = vocabulary;
  shape.layers = std::move(layers);
  return shape;
}

/// DeepSeek-AI, "DeepSeek-V3 Technical Report", 2024, section 4.2.
ModelShape deepseek_v3() {
  const LatentAttentionShape attention{
      .heads = 128, .query_rank = 1536, .kv_rank = 512, .key_size = 128, .rotary_size = 64, .value_size = 128};
  const ExpertsShape experts{.experts = 256, .active = 8, .intermediate = 2048, .shared_intermediate = 2048};
  std::vector<Layer> layers(61, {attention, experts});
  std::fill_n(layers.begin(), 3, Layer{attention, MlpShape{18432}});
  return stack_of(7168, 129280, layers);
}

/// From its model card.
ModelShape qwen3_30b_a3b() {
  const AttentionShape attention{
      .query_heads = 32, .kv_heads = 4, .head_size = 128, .rotary_size = 128, .qk_norm = true};
  return stack_of(2048, 151936, {48, {attention, ExpertsShape{.experts = 128, .active = 8, .intermediate = 768}}});
}

double billions_in_all(const ModelShape& shape) {
  double count = 0;
  for (const auto& tensor : detail::tensors_of(shape)) {
    count += static_cast<double>(tensor.elements());
  }
  return count / 1e9;
}

/// With the embedding and the head.
double billions_active(const ModelShape& shape) {
  return (work_of(shape).per_token / 2 + 2.0 * shape.vocabulary * shape.hidden) / 1e9;
}

BOOST_AUTO_TEST_CASE(experts_count_as_published) {
  BOOST_TEST(std::floor(billions_in_all(deepseek_v3())) == 671);
  BOOST_TEST(std::floor(billions_active(deepseek_v3())) == 37);
  BOOST_TEST(std::floor(10 * billions_in_all(qwen3_30b_a3b())) == 305);
  BOOST_TEST(std::floor(10 * billions_active(qwen3_30b_a3b())) == 33);
}

/// Zhao et al., "Insights into DeepSeek-V3", 2025, table 1.
BOOST_AUTO_TEST_CASE(latent_attention_keeps_the_published_bytes_for_a_token) {
  const std::vector<CacheGroup> groups = cache_groups(deepseek_v3());
  BOOST_TEST_REQUIRE(groups.size() == 1U);
  const auto& keeps = std::get<KvCacheShape>(groups[0].keeps);
  BOOST_TEST(std::ssize(groups[0].layers) * keeps.heads * (keeps.key_size + keeps.value_size) * 2 == 70'272);
}

ModelShape with_a_window_in_layer_one(ModelShape shape) {
  std::get<AttentionShape>(shape.layers[1].mixer).window = 128;
  return shape;
}

BOOST_AUTO_TEST_CASE(layers_that_keep_alike_form_a_group) {
  const std::vector<CacheGroup> hybrid = cache_groups(open_model_shape("qwen3.5-4b").shape);
  BOOST_TEST_REQUIRE(hybrid.size() == 2U);
  BOOST_TEST((std::holds_alternative<StateShape>(hybrid[0].keeps) && hybrid[0].layers.size() == 24));
  BOOST_TEST((hybrid[1].layers == std::vector{3, 7, 11, 15, 19, 23, 27, 31}));

  const std::vector<CacheGroup> windowed = cache_groups(with_a_window_in_layer_one(qwen3_30b_a3b()));
  BOOST_TEST((windowed.size() == 2 && windowed.back().layers == std::vector{1}));
}

BOOST_AUTO_TEST_CASE(a_layer_that_only_sim_runs_is_refused_by_name) {
  const ModelShape windowed = with_a_window_in_layer_one(open_model_shape("llama-3.1-8b").shape);
  const auto making = [&](const ModelShape& shape) {
    return [=] { const Engine<VllmV1, None, Bf16> engine(synthetic_model("test", shape), {.backend = "cpu"}); };
  };
  BOOST_TEST(refuses(making(deepseek_v3()), "latent attention"));
  BOOST_TEST(refuses(making(qwen3_30b_a3b()), "experts"));
  BOOST_TEST(refuses(making(windowed), "window"));
  BOOST_TEST(refuses(making(windowed), "'cpu'"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
