#pragma once
// Sparse reads, by the rules of kernels/sparse_reads.hpp. Between storing and attending, a layer summarises the pages
// that the step has filled, scores each sparse row's pages, and writes the chosen ones into that row's own page table.
// Attention then takes them for the whole context. A page is one block, with its summary at the end of each frame.

#include "kernels/cuda/attention_kernels.hpp"

namespace serve::detail::gpu {

struct SparseLayer {
  Attention attention;
  int summary_values = 0;
  int budget_pages = 0;
  int first_pages = 0;
  bool pools_by_sum = false;

  SERVE_HOST_DEVICE BFloat16* summary(Bytes page, int head) const {
    const PagedCache& cache = attention.cache;
    return reinterpret_cast<BFloat16*>(cache.pages + page + cache.keys.offset + (head + 1) * cache.frame_bytes) -
           summary_values;
  }

  /// What a block needs to hold a page's keys and its summary, or the queries and probes of a KV head.
  std::size_t summarising_bytes() const {
    return (std::size_t{1} * attention.cache.block_size * attention.head_size + summary_values) * sizeof(float);
  }
  std::size_t scoring_bytes() const {
    return attention.query_heads / attention.kv_heads * sizeof(float) * (attention.head_size + summary_values);
  }
};

/// Those that are compiled for each policy. `policy` is of that type.
struct SparseKernels {
  using Function = void (*)(Stream&, const SparseLayer&, const StepSizes&, const void* policy);

  Function summarise = nullptr;  ///< After KvKernels::unpack_filled.
  Function score = nullptr;
};

void choose_pages(Stream& stream, const SparseLayer& layer, const StepSizes& sizes);

}  // namespace serve::detail::gpu
