#include <bit>
#include <cmath>

#include "src/backend/factory.hpp"
#include "tests/kernels/kernel_sets.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(row_loops)

BOOST_AUTO_TEST_CASE(gates_are_accurate_over_the_whole_range) {
  std::vector<float> gates = {0, 1e30F, -1e30F, 89, -89, 1e-30F};
  for (const float x : random_floats(1, 2001)) {
    gates.push_back(85 * x * x * x);
  }
  const int count = static_cast<int>(gates.size());
  const std::vector<float> ones(count, 1);
  for (const std::string& name : instruction_sets()) {
    std::vector<float> sigmoids(count);
    std::vector<float> silus(count);
    detail::find_instruction_set(name).multiply_by_sigmoid(ones.data(), gates.data(), count, sigmoids.data());
    detail::find_instruction_set(name).multiply_by_silu(ones.data(), gates.data(), count, silus.data());
    int mistakes = 0;
    for (int i = 0; i < count; ++i) {
      const double sigmoid = 1 / (1 + std::exp(-double{gates[i]}));
      const double allowed = 4e-7 * sigmoid + 1e-38;
      mistakes += !(std::abs(sigmoids[i] - sigmoid) <= allowed);
      mistakes += !(std::abs(silus[i] - sigmoid * gates[i]) <= allowed * std::abs(gates[i]));
    }
    BOOST_TEST(mistakes == 0, name);
  }
}

BOOST_AUTO_TEST_CASE(exponentials_are_accurate_at_any_length_and_temperature) {
  for (const std::string& name : instruction_sets()) {
    for (const float temperature : {1e-30F, 0.05F, 1.0F, 1e30F}) {
      for (const int count : {2, 17, 256}) {
        std::vector<float> logits = random_floats(count, count);
        logits.front() = -std::numeric_limits<float>::infinity();
        const float peak = std::ranges::max(logits);
        std::vector<float> weights(count);
        const float sum =
            detail::find_instruction_set(name).exponentials(logits.data(), count, peak, temperature, weights.data());
        double total = 0;
        int mistakes = 0;
        for (int i = 0; i < count; ++i) {
          const double weight = std::exp(double{(logits[i] - peak) / temperature});
          mistakes += !(std::abs(weights[i] - weight) <= 3e-7 * weight);
          total += weight;
        }
        BOOST_TEST(mistakes == 0, name << " at " << temperature);
        BOOST_TEST(std::abs(sum - total) <= 1e-6 * total, name << " at " << temperature);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(vector_bf16_conversions_equal_the_scalar_ones) {
  std::vector<float> values;
  for (const std::uint32_t bits :
       {0x7f800001U, 0xffffffffU, 0x7f7fffffU, 0x3f808000U, 0x3f818000U, 0x80000000U, 0x8000U}) {
    values.push_back(std::bit_cast<float>(bits));
  }
  for (int i = 0; i < 1000; ++i) {
    values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(random_bits(2, i))));
  }
  const int count = static_cast<int>(values.size());
  for (const std::string& name : instruction_sets()) {
    std::vector<std::byte> halves(2 * values.size());
    std::vector<float> widened(count);
    detail::find_instruction_set(name).narrow(values.data(), count, halves.data());
    detail::find_instruction_set(name).widen(halves.data(), 0, rows_of(widened, count), 0);
    int mistakes = 0;
    for (int i = 0; i < count; ++i) {
      mistakes += std::bit_cast<std::uint32_t>(widened[i]) != std::uint32_t{BFloat16::from(values[i]).bits} << 16;
    }
    BOOST_TEST(mistakes == 0, name);
  }
}

// Trap 3 of Qwen3.5: 1 + w must not pass through bf16, whose spacing at 1 would swallow these weights.
BOOST_AUTO_TEST_CASE(a_zero_centred_norm_keeps_small_weights) {
  const ModelShape shape = ragged_hybrid();
  Tensors tensors = tensors_for(shape);
  std::vector<float>& weights = tensors.at("norm.weight");
  std::ranges::transform(random_floats(3, shape.hidden), weights.begin(), [](float x) { return x / 1024; });
  std::vector<float> input = random_floats(4, shape.hidden);
  double mean = 0;
  for (const double x : input) {
    mean += x * x / shape.hidden;
  }
  std::vector<double> expected(shape.hidden);
  for (int i = 0; i < shape.hidden; ++i) {
    expected[i] = input[i] / std::sqrt(mean + 1e-6) * (1.0 + weights[i]);
  }
  for_each_kernel_set(shape, scheme("bf16"), [&](auto& kernels, detail::HostContext& context) {
    std::vector<float> output(shape.hidden);
    const auto loaded = load_weights(model_with(shape, tensors), kernels, context);
    kernels.normalise(rows_of(input, shape.hidden), loaded.final_norm, rows_of(output, shape.hidden));
    BOOST_TEST(near(output, expected, 4e-7));
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
