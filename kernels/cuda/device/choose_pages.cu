#include "kernels/cuda/device/candidates.cuh"
#include "kernels/cuda/sparse_kernels.hpp"

namespace serve::detail::gpu {
namespace {

/// A block for each KV head and sparse row. It finds the last of the chosen by bisection.
__global__ void __launch_bounds__(sampling_threads, 1) choose_best_pages(const __grid_constant__ SparseLayer layer) {
  follow_earlier_kernels();
  const StepTables& step = *layer.attention.step;
  if (block_row() >= step.sparse_rows.size) return;
  const SparseRow row = step.sparse_rows[block_row()];
  const float* scores = step.scores_of(row, block_column());
  const int page_bits = 32 - __clz(row.scored_pages);
  // No two ranks are equal: the later page wins a tie.
  const auto rank_of_page = [&](int page) {
    const float score = scores[page];
    const Rank bits = page < layer.first_pages ? ~0U : ordered_bits(score == score ? score : -INFINITY);
    return bits << page_bits | page;
  };
  const Rank least = bisect(32 + page_bits, [&](Rank bound) {
    int own = 0;
    for (int page = thread_index(); page < row.scored_pages; page += sampling_threads) {
      own += rank_of_page(page) >= bound ? 1 : 0;
    }
    int all = 0;
    block().sum_before(own, all);
    return all >= layer.budget_pages - 1;
  });

  const Bytes* pages = step.pages.data + row.first_page;
  Bytes* chosen = const_cast<Bytes*>(step.pages.data) + row.first_chosen + block_column() * layer.budget_pages;
  for (int round = 0; round <= row.scored_pages; round += sampling_threads) {
    const int page = round + thread_index();
    const bool is_read = page < row.scored_pages ? rank_of_page(page) >= least : page == row.scored_pages;
    int in_round = 0;
    const int place = block().sum_before(is_read ? 1 : 0, in_round);
    if (is_read) chosen[place] = pages[page];
    chosen += in_round;
  }
}

}  // namespace

void choose_pages(Stream& stream, const SparseLayer& layer, const StepSizes& sizes) {
  launch(stream, {layer.attention.kv_heads, sizes.sparse_rows, sampling_threads, sizeof(Collectives)},
         choose_best_pages, layer);
  stream.fence();  // Attention looks its first pages up before it waits.
}

}  // namespace serve::detail::gpu
