#pragma once
#include <algorithm>
#include <numeric>
#include <vector>

#include <serve/core/error.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/quant/quantizer.hpp>

namespace serve {

/// GPTQ: rounds one input's weights at a time, and has the inputs still to come make up for the error.
/// Frantar et al., ICLR 2023, in the equal form that needs no inverse (LDLQ: Chee et al., "QuIP", NeurIPS 2023).
/// Scales are settled first, from the original weights, so the inputs can go in any order and the format stays as it
/// is. It stores `int4`, unless it is joined to another scheme, as in `int3+gptq`.
struct Gptq {
  CalibrationText text;
  float damping = 0.1F;
  bool reorder = true;

  void declare(Parameters& p) {
    text.declare(p);
    p.add("damping", damping, "share of the moments' mean diagonal that is added to it").between(1e-6, 100);
    p.add("reorder", reorder, "round the strongest inputs first");
  }

  void choose(auto& table) const {
    if (!table.has_weights()) Int4{}.choose(table);
    table.add_quantizer(make_quantizer(*this));
  }

  void quantize(Projections& group) const {
    // Inputs are rounded from the end of this order to its start.
    const FloatMatrix& moments = group.moments();
    std::vector<int> order(group.inputs());
    std::iota(order.rbegin(), order.rend(), 0);
    if (reorder) std::ranges::stable_sort(order, {}, [&](int i) { return moments[i][i]; });
    const FloatMatrix factor = factorise(moments, order);
    const std::span<WeightStrip> strips = group.strips();
    group.in_parallel(static_cast<int>(strips.size()), [&](int i) { round_strip(strips[i], factor, order); });
  }

 private:
  FloatMatrix factorise(const FloatMatrix& moments, const std::vector<int>& order) const {
    const int inputs = moments.width();
    float mean = 0;
    for (int i = 0; i < inputs; ++i) {
      mean += moments[i][i] / static_cast<float>(inputs);
    }
    FloatMatrix factor(inputs, inputs);
    for (int i = 0; i < inputs; ++i) {
      std::ranges::transform(order, factor[i], [&](int j) { return moments[order[i]][j]; });
      factor[i][i] += mean > 0 ? damping * mean : 1;
    }
    if (!cholesky(factor)) throw InputError("gptq cannot factorise a layer's moments; raise gptq.damping");
    return factor;
  }

  /// With errors e and the moments as L * transpose(L), a row's loss is the squared length of e * L. Term k of that has
  /// only the errors from k on, so weight k is aimed where it cancels what the later ones have left.
  static void round_strip(WeightStrip& strip, const FloatMatrix& factor, const std::vector<int>& order) {
    constexpr int batch = 64;  // Inputs whose errors are passed on together, in one product.
    const FloatMatrix& weights = strip.weights();
    const FloatMatrix left_over(weights.height(), weights.width());
    strip.encode();
    for (int end = weights.width(); end > 0; end -= batch) {
      const int first = std::max(0, end - batch);
      const FloatMatrix errors(weights.height(), end - first);
      for (int k = end - 1; k >= first; --k) {
        for (int row = 0; row < weights.height(); ++row) {
          const float weight = weights[row][order[k]];
          const float error = weight - strip.set_nearest(row, order[k], weight + left_over[row][k] / factor[k][k]);
          errors[row][k - first] = error;
          for (int j = first; j < k; ++j) {
            left_over[row][j] += error * factor[k][j];
          }
        }
      }
      add_product(errors, factor.rows(first, end - first).columns(0, first), left_over.columns(0, first));
    }
  }
};

}  // namespace serve
