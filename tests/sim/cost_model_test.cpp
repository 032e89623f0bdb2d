// Expected values are worked out from the published sizes of the models.
#include <serve/core/random.hpp>
#include <serve/model/model.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/kv_fp8.hpp>
#include <serve/policies/quant/kv_int8.hpp>
#include <serve/policies/quant/state_int8.hpp>
#include <serve/sim/cost_model.hpp>

#include "tests/support/support.hpp"

using namespace serve;
using boost::test_tools::tolerance;

namespace {

constexpr double gib = 0x1p30;

ModelShape shape_of(const std::string& name) { return open_model_shape(name).shape; }

CodecTable int4() {
  CodecTable codecs;
  Int4{}.choose(codecs);
  return codecs;
}

StepLoad step_of(int sequences, Tokens start, Tokens count, bool samples = true) {
  StepLoad load;
  for (int i = 0; i < sequences; ++i) {
    load.add(start, count, samples);
  }
  return load;
}

/// A device on which only the work that `device` has a rate for takes time.
DeviceProfile only(DeviceProfile device) {
  DeviceProfile::Bandwidth& bandwidth = device.bandwidth;
  DeviceProfile::Arithmetic& rates = device.arithmetic;
  for (double* rate :
       {&bandwidth.weights, &bandwidth.kv, &bandwidth.state, &bandwidth.activations, &rates.codec, &rates.unpacking,
        &rates.fp32, &rates.bf16, &rates.int8, &rates.int4, &rates.generic, &rates.attention, &rates.recurrence}) {
    if (*rate == DeviceProfile::unstated) *rate = DeviceProfile::unlimited;
  }
  return device;
}

double time_of(const DeviceProfile& profile, const std::string& model, const StepLoad& load, Cause cause,
               const CodecTable& codecs = {}) {
  return seconds(CostModel(only(profile), shape_of(model), codecs).cost(load)[cause]);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cost_model)

BOOST_AUTO_TEST_CASE(a_step_streams_the_weights_that_it_uses) {
  const DeviceProfile device{{.bandwidth = {.weights = 1e9}}};
  BOOST_TEST(time_of(device, "qwen3.5-4b", step_of(1, 9, 1), Cause::weights) == 8.41, tolerance(0.001));
  BOOST_TEST(time_of(device, "qwen3.5-4b", step_of(1, 9, 1), Cause::weights, int4()) == 2.37, tolerance(0.005));
  // Qwen2.5-7B has 7.616 G parameters, of which the embedding and the head have 0.545 G each.
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(1, 9, 1), Cause::weights) == 14.142, tolerance(0.001));
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(1, 0, 9, false), Cause::weights) == 13.052, tolerance(0.001));
}

BOOST_AUTO_TEST_CASE(arithmetic_goes_by_the_form_of_the_weights) {
  DeviceProfile device{{.arithmetic = {.bf16 = 1e9, .int4 = 2e9}}};
  const StepLoad chunk = step_of(1, 0, 100, false);
  BOOST_TEST(time_of(device, "qwen3.5-4b", chunk, Cause::arithmetic) == 714.0, tolerance(0.001));
  BOOST_TEST(time_of(device, "qwen3.5-4b", chunk, Cause::arithmetic, int4()) == 357.0, tolerance(0.002));
  device.arithmetic.tile_rows = 64;
  BOOST_TEST(time_of(device, "qwen3.5-4b", chunk, Cause::arithmetic) == 7.14 * 128, tolerance(0.001));
}

BOOST_AUTO_TEST_CASE(overlap_runs_from_the_sum_to_the_roofline) {
  for (const auto& [overlap, expected] : {std::pair{0.0, 7.14 * 4}, {0.5, 7.14 * 3.5}, {1.0, 7.14 * 3}}) {
    const DeviceProfile device{{.bandwidth = {.weights = 1e9}, .arithmetic = {.bf16 = 1e9, .overlap = overlap}}};
    const StepCost cost = CostModel(only(device), shape_of("qwen3.5-4b"), {}).cost(step_of(1, 0, 3, false));
    BOOST_TEST(seconds(cost.total()) == expected, tolerance(0.001));
    BOOST_TEST(seconds(cost[Cause::arithmetic]) == 7.14 * 3, tolerance(0.001));
  }
}

BOOST_AUTO_TEST_CASE(caches_cost_their_bytes_and_attention_its_pairs) {
  const DeviceProfile device{{.bandwidth = {.kv = 1, .state = 1 << 20}, .arithmetic = {.attention = 1}}};
  BOOST_TEST(time_of(device, "qwen3.5-4b", step_of(3, 99, 1), Cause::kv) == 300.0 * 32768);
  BOOST_TEST(time_of(device, "qwen3.5-4b", step_of(3, 99, 1), Cause::state) == 3 * 2 * 49.125);
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(3, 99, 1), Cause::state) == 0.0);
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(1, 10, 2), Cause::attention) == (11 + 12) * 4.0 * 28 * 3584);
  CodecTable wide;
  wide.set_keys(Fp32Codec{});
  BOOST_TEST(time_of(device, "qwen3.5-4b", step_of(3, 99, 1), Cause::kv, wide) == 300.0 * 49152);
}

BOOST_AUTO_TEST_CASE(only_a_hybrid_models_mixed_steps_pay_the_penalty) {
  const DeviceProfile device{{}, {.quirks = {.mixed_state = 0x1p-20}}};
  StepLoad load = step_of(10, 99, 1);
  BOOST_TEST(time_of(device, "qwen3.5-4b", load, Cause::quirks) == 0.0);
  load.add(0, 16, true);
  BOOST_TEST(time_of(device, "qwen3.5-4b", load, Cause::quirks) == 491.25);
  BOOST_TEST(time_of(device, "qwen2.5-7b", load, Cause::quirks) == 0.0);
}

BOOST_AUTO_TEST_CASE(a_step_that_only_preempts_takes_the_fixed_cost) {
  const ModelShape shape = shape_of("qwen3.5-4b");
  BOOST_TEST(seconds(CostModel(load_profile("h100"), shape, {}).cost({}).total()) == 200e-6, tolerance(1e-9));
  BOOST_TEST(seconds(CostModel(load_profile("unit"), shape, {}).cost({}).total()) == 1.0);
  BOOST_TEST(seconds(CostModel(load_profile("unit"), shape, {}).cost(step_of(9, 9, 9)).total()) == 1.0);
}

BOOST_AUTO_TEST_CASE(more_work_never_takes_less_time) {
  for (const std::string& name : profile_names()) {
    const CostModel costs(load_profile(name), shape_of("qwen3.5-2b"), int4());
    StepLoad load;
    for (int i = 0; i < 300; ++i) {
      const Duration before = costs.cost(load).total();
      load.add(random_below(1, i, 4000), i % 40 == 39 ? random_below(2, i, 500) : 1, random_below(3, i, 4) > 0);
      BOOST_TEST(seconds(costs.cost(load).total()) >= seconds(before));
    }
  }
}

BOOST_AUTO_TEST_CASE(smaller_weights_leave_a_larger_pool) {
  const DeviceProfile device = load_profile("a10g");
  const Bytes plain = pool_memory(device, ModelDemand::of(shape_of("qwen3.5-4b"), {}));
  const Bytes packed = pool_memory(device, ModelDemand::of(shape_of("qwen3.5-4b"), int4()));
  BOOST_TEST((packed - plain) / 1e9 == 8.41 - 2.37, tolerance(0.005));
  BOOST_TEST(pool_memory(device, ModelDemand::of(shape_of("qwen3.5-27b"), {})) < 0);
}

BOOST_AUTO_TEST_CASE(a_checkpoints_size_goes_to_its_layers) {
  const DeviceProfile device =
      only({{.usable_memory = 20 * gib, .bandwidth = {.weights = 1}}, {.workspace = {.vision_weights = gib}}});
  const ModelShape shape = shape_of("qwen3.5-9b");
  const CostModel costs(device, shape, int4(), Bytes{11} << 30);
  BOOST_TEST(pool_memory(device, ModelDemand::of(shape, int4(), {}, Bytes{11} << 30, gib)) == Bytes{9} << 30);
  BOOST_TEST(seconds(costs.cost(step_of(1, 9, 1)).total()) == 10 * gib - 2.0 * 248320 * 4096);
  BOOST_TEST(test::refuses([&] { CostModel(device, shape, int4(), Bytes{4} << 30); }, "nothing for the layers"));
}

BOOST_AUTO_TEST_CASE(fp8_has_its_own_rate_or_is_unpacked) {
  const ModelShape shape = with_quantization(open_model_shape("qwen2.5-7b"), "fp8").shape;
  const auto time_on = [&](const DeviceProfile& device) {
    return seconds(CostModel(only(device), shape, {}).cost(step_of(1, 0, 10, false)).total());
  };
  constexpr double billions = 6.526;  // Of weights in the layers.
  DeviceProfile device{{.arithmetic = {.bf16 = 1e9, .unpacking = 1e9}}};
  BOOST_TEST(time_on(device) == billions * (2 * 10 + 3), tolerance(0.001));
  device.arithmetic.fp8 = 4e9;
  BOOST_TEST(time_on(device) == billions * 2 * 10 / 4, tolerance(0.001));
}

struct DearCodec : Bf16Codec {
  static constexpr CodecCost cost{.decode = 50, .encode = 7};
};

BOOST_AUTO_TEST_CASE(a_codec_costs_its_operations_and_may_say_how_many) {
  const DeviceProfile device{{.arithmetic = {.codec = 1}}};
  constexpr double values = 2 * 28 * 512;  // Of a token.
  const auto time_with = [&](const CodecTable& codecs) {
    return time_of(device, "qwen2.5-7b", step_of(1, 99, 1), Cause::kv, codecs);
  };
  CodecTable codecs;
  BOOST_TEST(time_with(codecs) == 0.0);
  KvInt8{}.choose(codecs);
  BOOST_TEST(time_with(codecs) == values * (100 * 3 + 6));
  codecs.set_keys(DearCodec{});
  codecs.set_values(DearCodec{});
  BOOST_TEST(time_with(codecs) == values * (100 * 50 + 7));
}

/// One byte a value, in no packed form.
struct OwnLayoutCodec {
  static constexpr int rows = 1;
  static constexpr int cols = 1;
  using Block = std::int8_t;

  static Block encode(const float* tile) { return static_cast<Block>(*tile); }
  static void decode(Block block, float* tile) { *tile = block; }
};

BOOST_AUTO_TEST_CASE(on_a_cpu_only_a_packed_form_speeds_a_step) {
  const auto ratio = [](const char* device, const char* model, const CodecTable& codecs) {
    const auto time = [&](const CodecTable& table) {
      return CostModel(load_profile(device), shape_of(model), table).cost(step_of(32, 4095, 1)).total();
    };
    return time(codecs) / time({});
  };
  CodecTable packed_kv;
  KvFp8{}.choose(packed_kv);
  CodecTable own_kv;
  own_kv.set_keys(OwnLayoutCodec{});
  own_kv.set_values(OwnLayoutCodec{});
  BOOST_TEST(ratio("cpu", "qwen2.5-7b", packed_kv) < 1);
  BOOST_TEST(ratio("cpu", "qwen2.5-7b", own_kv) > 1);
  BOOST_TEST(ratio("h100", "qwen2.5-7b", packed_kv) < 1);
  BOOST_TEST(ratio("h100", "qwen2.5-7b", own_kv) < 1);

  CodecTable packed_state;
  StateInt8{}.choose(packed_state);
  CodecTable own_state;
  own_state.set_state(OwnLayoutCodec{});
  BOOST_TEST(ratio("cpu", "qwen3.5-4b", packed_state) < 1);
  BOOST_TEST(ratio("cpu", "qwen3.5-4b", own_state) > 1);
}

BOOST_AUTO_TEST_CASE(a_step_with_prefill_lasts_as_long_as_its_launches) {
  const DeviceProfile device{{}, {.host = {.eager_layer = 3, .graph_tokens = 512, .piecewise_layer = 1}}};
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(600, 9, 1), Cause::host) == 0.0);
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(1, 0, 512), Cause::host) == 28.0);
  BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(1, 0, 513), Cause::host) == 84.0);
}

BOOST_AUTO_TEST_CASE(asynchronous_scheduling_hides_planning_behind_the_device) {
  for (const auto& [is_async, planning, expected] : {std::tuple{false, 2.0, 7.0}, {true, 2.0, 5.0}, {true, 6.0, 6.0}}) {
    const DeviceProfile device{{}, {.async_scheduling = is_async, .host = {.step = 5, .planning = planning}}};
    BOOST_TEST(time_of(device, "qwen2.5-7b", step_of(1, 9, 1), Cause::host) == expected);
  }
}

BOOST_AUTO_TEST_SUITE_END()
