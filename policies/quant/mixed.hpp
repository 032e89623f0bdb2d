#pragma once
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/int8.hpp>

namespace serve {

/// 4-bit weights, with 8 bits for the head, for attention's keys and values, and for the first layers' MLP outputs.
/// It spends bits by role and by layer, in the manner of llama.cpp's Q4_K_M.
struct Mixed {
  int first_layers = 4;
  void declare(Parameters& p) { p.add("first-layers", first_layers, "layers whose MLP output has 8 bits").at_least(0); }

  void choose(auto& table) const {
    Int4{}.choose(table);
    table.set_weights(Role::head, Int8::Weights{});
    table.set_weights(Role::attention_key, Int8::Weights{});
    table.set_weights(Role::attention_value, Int8::Weights{});
    table.set_weights(Role::mlp_down, Int8::Weights{}, Layers{0, first_layers - 1});
  }
};

}  // namespace serve
