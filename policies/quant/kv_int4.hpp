#pragma once
#include <serve/policies/quant/int4.hpp>
#include <serve/policy/quant_scope.hpp>

namespace serve {

/// Keys and values in 4 bits, with a 16-bit scale for each 32 channels of a token: 4.5 bits.
/// It is the layout of llama.cpp's q4_0 cache.
struct KvInt4 {
  KvScope scope;
  void declare(Parameters& p) { scope.declare(p); }

  void choose(auto& table) const { scope.choose(table, Int4::Weights{}); }
};

}  // namespace serve
