#pragma once
// Sparse reads, as kernels and footprints see them. serve/policy/sparse_reads.hpp has the contract of a policy.

#include <functional>
#include <memory>
#include <string>
#include <typeinfo>

#include <serve/core/host_device.hpp>
#include <serve/core/parameters.hpp>
#include <serve/quant/forms.hpp>

namespace serve {

/// What a generated token's query reads. It is known without tensors, so the simulator counts with it.
struct ReadBudget {
  /// How the scores that a KV head's query heads give a page become one.
  enum class Pooling { max, sum };

  Tokens tokens = 1024;  ///< For each KV head, in whole pages, the query's own among them.
  int page = 16;         ///< Tokens under one summary.
  int first_pages = 0;   ///< Always read, as attention sinks.
  int dense_layers = 0;  ///< The model's first layers, of any kind, which read everything.
  Pooling pooling = Pooling::max;

  void declare(Parameters& p) {
    p.add("budget", tokens, "tokens that a query reads of a KV head").between(1, 1e9);
    p.add("page", page, "tokens under one summary").between(1, 4096);
    p.add("first-pages", first_pages, "always read").between(0, 1e6);
    p.add("dense-layers", dense_layers, "the model's first layers, which read everything").at_least(0);
    p.add("pooling", pooling, {"max", "sum"}, "of a page's scores over the query heads of a KV head");
  }

  int pages() const { return static_cast<int>(tokens / page); }
  /// The first position whose query sees more pages than it may read.
  Tokens first_position() const { return Tokens{pages()} * page; }
};

/// The keys of one page and KV head, as their codec decodes them: normalised and rotated.
struct KeysOfPage {
  const float* data;
  int tokens;
  int size;  ///< Of a head.

  SERVE_HOST_DEVICE const float* operator[](int token) const { return data + token * size; }
};

namespace detail {

/// A policy with its type erased.
struct SparseRead {
  std::string policy;
  ReadBudget budget;
  int vectors = 1;  ///< Of a head's size, in a summary and in a probe.
  std::function<void(KeysOfPage keys, float* summary)> summarise;
  std::function<void(const float* query, int size, float* probe)> probe;
  /// The policy itself, for a back end that has compiled kernels for its type.
  std::shared_ptr<const void> object;
  const std::type_info* type = &typeid(void);

  bool is_in(int layer) const { return layer >= budget.dense_layers; }
  /// With the zeros that pad it to whole groups.
  int summary_values(int head_size) const { return ceil_div(vectors * head_size, group_size) * group_size; }
  Bytes summary_bytes(int head_size) const { return summary_values(head_size) * Bytes{sizeof(BFloat16)}; }
};

}  // namespace detail
}  // namespace serve
