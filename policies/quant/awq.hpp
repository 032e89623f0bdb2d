#pragma once
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <serve/policies/quant/int4.hpp>
#include <serve/quant/quantizer.hpp>

namespace serve {

/// AWQ: enlarges the weights of strong inputs before rounding, then clips each group where that pays.
/// Lin et al., "AWQ: Activation-aware Weight Quantization", MLSys 2024. The paper judges a scaling by the output of the
/// whole attention or MLP block; this judges it by the projections' own outputs, on a sample of their rows.
/// It stores `int4`, unless it is joined to another scheme, as in `int3+awq`.
struct Awq {
  CalibrationText text;
  int exponents = 20;
  int clippings = 10;
  int sample = 4;

  void declare(Parameters& p) {
    text.declare(p);
    p.add("exponents", exponents, "powers of the inputs' magnitudes to try, from 0 towards 1").between(1, 1000);
    p.add("clippings", clippings, "limits to try, from a group's largest weight towards half of it").between(1, 1000);
    p.add("sample", sample, "strips of 48 rows that judge a power").at_least(1);
  }

  void choose(auto& table) const {
    if (!table.has_weights()) Int4{}.choose(table);
    table.add_quantizer(make_quantizer(*this));
  }

  void quantize(Projections& group) const {
    std::vector<double> losses(exponents);
    group.in_parallel(exponents, [&](int i) { losses[i] = loss_with(group, factors(group, i)); });
    group.rescale(factors(group, static_cast<int>(std::ranges::min_element(losses) - losses.begin())));

    const std::span<WeightStrip> strips = group.strips();
    group.in_parallel(static_cast<int>(strips.size()), [&](int i) {
      // As in the paper's code, since the error of a score is the product of theirs.
      if (strips[i].role() == Role::attention_query || strips[i].role() == Role::attention_key) return;
      const int size = strips[i].codec().cols();
      for (int first = 0; first < group.inputs(); first += size) {
        clip(strips[i], group.moments(), first, std::min(size, group.inputs() - first));
      }
    });
  }

 private:
  /// A power of the magnitudes, centred on 1. An input that is all but dead counts as a weak one.
  std::vector<float> factors(const Projections& group, int exponent) const {
    std::vector<float> values = group.pooled(group.magnitudes());
    const float highest = std::max(std::ranges::max(values), 1e-15F);
    const float lowest = std::max(std::ranges::min(values), 1e-4F * highest);
    const float power = static_cast<float>(exponent) / static_cast<float>(exponents);
    for (float& value : values) {
      value = std::pow(std::max(value, lowest) / std::sqrt(lowest * highest), power);
    }
    return values;
  }

  double loss_with(Projections& group, const std::vector<float>& scaling) const {
    const auto strips = std::ssize(group.strips());
    const auto taken = std::min<std::ptrdiff_t>(sample, strips);
    double loss = 0;
    for (std::ptrdiff_t i = 0; i < taken; ++i) {
      const WeightStrip& strip = group.strips()[(2 * i + 1) * strips / (2 * taken)];
      const FloatMatrix scaled = strip.weights().clone();
      change(scaled, [&](float weight, int input) { return weight * scaling[input]; });
      const FloatMatrix rounded = strip.rounded(scaled);
      change(rounded, [&](float weight, int input) { return weight / scaling[input]; });
      const std::vector<float> errors = output_errors(rounded, strip.weights(), group.moments());
      loss = std::accumulate(errors.begin(), errors.end(), loss);
    }
    return loss;
  }

  /// Clips `count` inputs' weights in each row, to the limit that best keeps their share of the output.
  void clip(const WeightStrip& strip, const FloatMatrix& moments, int first, int count) const {
    const FloatMatrix weights = strip.weights().columns(first, count);
    const FloatMatrix original = weights.clone();
    std::vector<float> least(weights.height(), INFINITY);
    for (int step = 0; step < clippings; ++step) {
      const float share = 1 - 0.5F * static_cast<float>(step) / static_cast<float>(clippings);
      const FloatMatrix clipped = original.clone();
      for (int row = 0; row < clipped.height(); ++row) {
        const float limit = share * std::abs(extreme(original[row], count));
        change(clipped.rows(row, 1), [&](float weight, int) { return clamped(weight, -limit, limit); });
      }
      const std::vector<float> errors =
          output_errors(strip.rounded(clipped), original, moments.rows(first, count).columns(first, count));
      for (int row = 0; row < clipped.height(); ++row) {
        if (errors[row] < least[row]) std::copy_n(clipped[row], count, weights[row]);
        least[row] = std::min(least[row], errors[row]);
      }
    }
  }

  static void change(const FloatMatrix& matrix, const auto& changed) {
    for (int row = 0; row < matrix.height(); ++row) {
      for (int input = 0; input < matrix.width(); ++input) {
        matrix[row][input] = changed(matrix[row][input], input);
      }
    }
  }
};

}  // namespace serve
