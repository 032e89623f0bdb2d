#pragma once
#include <serve/policy/quant.hpp>

namespace serve {

/// Weights in IEEE half precision: three more bits of fraction than bf16, and nothing above 65504.
struct Fp16 {
  void choose(auto& table) const { table.set_weights(Fp16Codec{}); }
};

}  // namespace serve
