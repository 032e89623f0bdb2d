#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/symmetric.hpp>

namespace serve {

/// Weights rounded to 3 bits in groups of 32 with a 16-bit scale: 3.5 bits.
struct Int3 {
  using Weights = SymmetricWeights<3, 32>;

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
