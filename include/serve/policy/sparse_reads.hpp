#pragma once
// The contract of sparse reads: every token stays, and a generated token's query reads only the pages that score best.
// docs/kv-eviction.md has a complete example.
//
// A page's score is the product of its summary with a probe that is made from the query. So scoring a context is one
// matrix product, which the tuned kernels do, and a policy's own code runs once for each page and once for each query.

#include <concepts>
#include <string>
#include <utility>

#include <serve/quant/sparse_read.hpp>

namespace serve {

/// A summary and a probe each have `summary_vectors` times a head's size of floats, which start as zeros. A summary is
/// made when its page is full, and kept in bf16. The query is normalised, rotated and divided by the root of its size.
/// Any thread may call either method.
template <class P>
concept SparseReads = requires(const P policy, KeysOfPage keys, const float* query, int size, float* values) {
  requires P::summary_vectors >= 1;
  { policy.reads } -> std::convertible_to<ReadBudget>;
  policy.summarise(keys, values);
  policy.probe(query, size, values);
};

namespace detail {

/// It has a copy of the policy, as a back end may outlive an engine.
template <SparseReads P>
SparseRead sparse_read_of(const P& policy, std::string name) {
  return {std::move(name),
          policy.reads,
          P::summary_vectors,
          [policy](KeysOfPage keys, float* summary) { policy.summarise(keys, summary); },
          [policy](const float* query, int size, float* probe) { policy.probe(query, size, probe); },
          std::make_shared<const P>(policy),
          &typeid(P)};
}

}  // namespace detail
}  // namespace serve
