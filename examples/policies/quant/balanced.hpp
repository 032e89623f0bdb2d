#pragma once
#include <serve/policies/quant/int4.hpp>
#include <serve/quant/quantizer.hpp>

/// Enlarges the weights of strong inputs by a fixed power of their size, so that rounding harms those less.
struct Balanced {
  serve::CalibrationText text;
  float power = 0.3F;

  void declare(serve::Parameters& p) {
    text.declare(p);
    p.add("power", power, "0 is plain rounding").between(0, 1);
  }

  void choose(auto& table) const {
    if (!table.has_weights()) serve::Int4{}.choose(table);
    table.add_quantizer(serve::make_quantizer(*this));
  }

  void quantize(serve::Projections& group) const {
    std::vector<float> factors = group.pooled(group.magnitudes());
    for (float& factor : factors) {
      factor = std::pow(factor + 1e-3F, power);
    }
    group.rescale(factors);
  }
};
