#pragma once
// Runs a recording's texts on back ends, and checks that each agrees with it.

#include <vector>

#include <serve/backend/backends.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/quant/fp32.hpp>

#include "tests/support/agreement.hpp"
#include "tests/support/instruction_sets.hpp"

namespace serve::test {

struct Precision {
  std::string name;
  CodecTable codecs;
  Tolerance tolerance;
};

template <QuantScheme Scheme>
Precision precision(std::string name, Tolerance tolerance) {
  CodecTable codecs;
  Scheme{}.choose(codecs);
  return {std::move(name), codecs, tolerance};
}

inline Precision fp32() { return precision<Fp32>("fp32", exact_tolerance); }
inline Precision bf16() { return precision<Bf16>("bf16", rounded_tolerance); }

/// Checks each back end once for each size of `pieces` in which the prompts are fed.
void compare(const Model& model, const Recording& expected, const Precision& precision,
             const std::vector<BackendOptions>& backends, const std::vector<Tokens>& pieces = {all_tokens});

/// `reference`, or nothing in a build without it.
std::vector<BackendOptions> reference_backend();

}  // namespace serve::test
