#pragma once
#include <serve/policies/quant/int8.hpp>
#include <serve/policy/quant_scope.hpp>

namespace serve {

/// Keys and values in 8 bits, with a 16-bit scale for each 32 channels of a token: 8.5 bits.
/// It is the layout of llama.cpp's q8_0 cache.
struct KvInt8 {
  KvScope scope;
  void declare(Parameters& p) { scope.declare(p); }

  void choose(auto& table) const { scope.choose(table, Int8::Weights{}); }
};

}  // namespace serve
