// A scheme's quantizers, on one made-up matrix whose inputs are correlated and of very different sizes.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/backend/calibration/layer.hpp"
#include "src/testing/codec_checks.hpp"

namespace serve::detail {
namespace {

constexpr int probe_outputs = 70;
constexpr int probe_inputs = 150;

FloatMatrix normal_matrix(std::uint64_t seed, int height, int width, float spread) {
  FloatMatrix matrix(height, width);
  std::ranges::copy(normal_floats(seed, height * width, spread), matrix[0]);
  return matrix;
}

/// Inputs 2n and 2n + 1 have one source. The last pair is dead.
SharedInput probe_input(std::uint64_t seed, ThreadPool& threads) {
  constexpr int tokens = 400;
  constexpr int causes = 20;
  const FloatMatrix values = normal_matrix(random_bits(seed, 1), tokens, probe_inputs, 1);
  add_product(normal_matrix(random_bits(seed, 2), tokens, causes, 1),
              normal_matrix(random_bits(seed, 3), causes, probe_inputs, 0.5F), values);
  SharedInput input{.moments = {probe_inputs, probe_inputs}, .magnitudes = std::vector<float>(probe_inputs)};
  const std::vector<float> log_sizes = normal_floats(random_bits(seed, 4), probe_inputs / 2, 1);
  for (int i = 0; i < probe_inputs; ++i) {
    input.sources.push_back(i / 2);
    for (int token = 0; token < tokens; ++token) {
      values[token][i] *= i < probe_inputs - 2 ? std::exp(log_sizes[i / 2]) : 0;
    }
  }
  input.observe(as_rows(values), threads);
  input.average(tokens);
  return input;
}

/// The mean square of the outputs' errors once the table's quantizers have run.
double probe_error(const CodecTable& codecs, const AnyCodec& codec, std::uint64_t seed, int thread_count) {
  ThreadPool threads(thread_count);
  const FloatMatrix ideal = normal_matrix(seed, probe_outputs, probe_inputs, 0.02F);
  LayerMatrix matrix{{"a matrix", {probe_outputs, probe_inputs}, Role::mlp_down}, codec, ideal.clone()};
  SharedInput input = probe_input(seed, threads);
  const FloatMatrix moments = input.moments.clone();
  std::vector<float> divisors(probe_inputs / 2, 1);
  input.matrices = {&matrix};
  input.divide_source = [&](int source, float factor) { divisors[source] *= factor; };
  input.quantize(codecs, threads);

  matrix.decode(matrix.blocks.data(), matrix.weights);
  for (int row = 0; row < probe_outputs; ++row) {
    for (int i = 0; i < probe_inputs; ++i) {
      matrix.weights[row][i] /= divisors[i / 2];
    }
  }
  const std::vector<float> errors = output_errors(matrix.weights, ideal, moments);
  return std::accumulate(errors.begin(), errors.end(), 0.0) / probe_outputs;
}

}  // namespace

std::string fault_of_quantizers(const CodecTable& codecs, std::uint64_t seed) {
  if (codecs.quantizers().empty()) return "";
  const AnyCodec& codec = codecs.weights(Role::mlp_down, 0);
  const double plain = probe_error(CodecTable{}, codec, seed, 1);
  const double calibrated = probe_error(codecs, codec, seed, 1);
  if (!std::isfinite(calibrated)) return "its quantizer gives weights that are not finite";
  if (calibrated > 1.5 * plain) {
    return fmt::format("its quantizer leaves {:.3g} times the squared error of plain rounding", calibrated / plain);
  }
  return probe_error(codecs, codec, seed, 3) == calibrated ? "" : "its quantizer gives other weights on three threads";
}

}  // namespace serve::detail
