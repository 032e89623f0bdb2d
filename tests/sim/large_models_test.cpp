// Mixtures of experts, sliding windows, latent attention and tensor parallelism, against published sizes and closed
// forms.
#include <numeric>
#include <random>

#include <serve/model/footprint.hpp>
#include <serve/model/model.hpp>
#include <serve/sim/cost_model.hpp>

#include "tests/support/support.hpp"

using namespace serve;
using boost::test_tools::tolerance;

BOOST_AUTO_TEST_SUITE(large_models)

Footprint sizes_of(const std::string& model, int gpus = 1) {
  return footprint(shard_of(open_model_shape(model).shape, {gpus}), {}, 1);
}

/// In billions, from the models' cards and papers, each to the digits that it gives.
BOOST_AUTO_TEST_CASE(parameters_are_as_published) {
  for (const auto& [model, billions, within] : {std::tuple{"llama-3.1-70b", 70.6, 0.05},
                                                {"qwen3-8b", 8.2, 0.05},
                                                {"qwen3-14b", 14.8, 0.05},
                                                {"qwen3-32b", 32.8, 0.05},
                                                {"qwen3-30b-a3b", 30.5, 0.05},
                                                {"qwen3-235b-a22b", 235.0, 0.5},
                                                {"mistral-7b", 7.24, 0.005},
                                                {"mixtral-8x7b", 46.7, 0.05},
                                                {"gpt-oss-20b", 20.91, 0.005},
                                                {"gpt-oss-120b", 116.83, 0.005},
                                                {"deepseek-v3", 671.0, 0.5}}) {
    BOOST_TEST(std::abs(static_cast<double>(sizes_of(model).parameters) / 1e9 - billions) <= within, model);
  }
}

BOOST_AUTO_TEST_CASE(kv_heads_are_dealt_out_and_then_replicated) {
  constexpr Bytes head = 2 * 2 * 128;
  BOOST_TEST(sizes_of("llama-3.1-70b", 4).page == 80 * 2 * head);
  BOOST_TEST(sizes_of("qwen3-235b-a22b", 4).page == 94 * head);
  BOOST_TEST(sizes_of("qwen3-235b-a22b", 8).page == 94 * head);
  // DeepSeek-V3 keeps 512 + 64 values a layer, on every GPU.
  BOOST_TEST(sizes_of("deepseek-v3").page == 61 * 576 * 2);
  BOOST_TEST(sizes_of("deepseek-v3", 8).page == 61 * 576 * 2);
  BOOST_TEST(test::refuses([] { sizes_of("llama-3.1-70b", 3); }, "does not divide the model's 64 attention heads"));
}

BOOST_AUTO_TEST_CASE(half_of_gpt_oss_keeps_only_its_window) {
  constexpr Bytes token = 18 * 8 * 64 * 2 * 2;
  BOOST_TEST(sizes_of("gpt-oss-120b").page == token);
  BOOST_TEST(sizes_of("gpt-oss-120b").slot == (128 + 1) * token);  // A window seldom starts where a page does.
}

BOOST_AUTO_TEST_CASE(a_windows_pairs_are_those_counted_one_by_one) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto draw = [&] { return static_cast<Tokens>(random() % 40); };
    StepLoad load{.window = 1 + draw()};
    const Tokens start = draw();
    const Tokens count = 1 + draw();
    load.add(start, count, true);
    std::int64_t pairs = 0;
    for (Tokens position = start; position < start + count; ++position) {
      pairs += std::min(position + 1, load.window);
    }
    BOOST_TEST(load.window_decode_pairs + load.window_prefill_pairs == pairs);
  }
}

BOOST_AUTO_TEST_CASE(even_routing_touches_what_chance_says) {
  const ExpertsDemand mixture{.experts = 128, .active = 8};
  for (const Tokens tokens : {1, 2, 16, 100}) {
    const ExpertUse use = ExpertUse::expected(mixture, tokens, 0);
    BOOST_TEST(use.touched == 1 - std::pow(15.0 / 16, tokens), tolerance(1e-9));
    BOOST_TEST(use.rows == static_cast<double>(tokens) / 16, tolerance(1e-9));
    BOOST_TEST(ExpertUse::expected(mixture, tokens, 1).touched <= use.touched);
  }
}

BOOST_AUTO_TEST_CASE(the_busiest_gpu_is_that_of_drawn_routing) {
  constexpr int gpus = 8;
  constexpr int trials = 400;
  constexpr Tokens tokens = 64;
  std::mt19937 random(2);
  std::vector<int> experts(128);
  std::iota(experts.begin(), experts.end(), 0);
  double busiest = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::array<double, gpus> rows{};
    for (Tokens token = 0; token < tokens; ++token) {
      std::ranges::shuffle(experts, random);
      std::for_each_n(experts.begin(), 8, [&](int expert) { ++rows[expert % gpus]; });
    }
    busiest += std::ranges::max(rows) / 16 / trials;
  }
  BOOST_TEST(ExpertUse::expected({.experts = 128, .active = 8, .gpus = gpus}, tokens, 0).rows == busiest,
             tolerance(0.03));
}

/// Qwen3-30B-A3B has 3.3 billion active parameters, of which the embedding's 0.31 are not read.
BOOST_AUTO_TEST_CASE(one_token_streams_only_the_active_weights) {
  const DeviceProfile device{{.bandwidth = {.weights = 2e9}, .arithmetic = {.bf16 = DeviceProfile::unlimited}}};
  const CostModel costs(device, open_model_shape("qwen3-30b-a3b").shape, {});
  BOOST_TEST(seconds(costs.cost({.decodes = 1, .logit_rows = 1})[Cause::weights]) == 3.3 - 0.31, tolerance(0.025));
  BOOST_TEST(seconds(costs.cost({.decodes = 999, .logit_rows = 1})[Cause::weights]) == 30.5 - 0.31, tolerance(0.005));
}

BOOST_AUTO_TEST_CASE(each_half_of_a_layer_ends_in_an_all_reduce) {
  DeviceProfile device = load_profile("h100");
  device.interconnect = {.latency = {1, 2, 3}, .bandwidth = {1e3, 2e3, 4e3}};
  const ModelShape shape = open_model_shape("llama-3.1-70b").shape;
  const auto time_on = [&](int gpus) {
    return seconds(CostModel(device, ModelDemand::of(shape, {}, {gpus})).cost({.decodes = 10})[Cause::collectives]);
  };
  BOOST_TEST(time_on(1) == 0.0);
  BOOST_TEST(time_on(4) == 161 * (2 + 10 * 8192 * 2 / 2e3), tolerance(1e-9));
}

BOOST_AUTO_TEST_SUITE_END()
