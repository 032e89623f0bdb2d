#pragma once
#include <serve/policy/quant.hpp>
#include <serve/quant/symmetric.hpp>

namespace serve {

/// Weights rounded to 4 bits in groups of 128 with a 16-bit scale: 4.125 bits, as in most GPTQ checkpoints.
struct Int4G128 {
  using Weights = SymmetricWeights<4, 128>;

  void choose(auto& table) const {
    table.set_weights(Weights{});
    table.set_weights(Role::delta_rates, Bf16Codec{});
  }
};

}  // namespace serve
