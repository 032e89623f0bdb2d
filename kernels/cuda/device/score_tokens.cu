#include "kernels/cuda/device/candidates.cuh"
#include "kernels/cuda/scoring_kernels.hpp"

namespace serve::detail::gpu {
namespace {

constexpr int scoring_threads = sampling_threads;
constexpr int scoring_warps = scoring_threads / warp_size;

// A block makes a square of products, and a thread every 16th row and column of it.
constexpr int thread_side = 16;
constexpr int own_side = 4;
constexpr int square_side = thread_side * own_side;
static_assert(thread_side * thread_side == scoring_threads);

using Panel = float[thread_side][square_side + 1];

__device__ void load_panel(Floats matrix, int first_row, int first_column, Panel& panel) {
  const int column = thread_index() % thread_side;
  for (int row = thread_index() / thread_side; row < square_side; row += thread_side) {
    const bool present = first_row + row < matrix.height && first_column + column < matrix.width;
    panel[column][row] = present ? matrix[first_row + row][first_column + column] : 0;
  }
}

/// In fp32 and not on tensor cores: in bf16, scores that differ on the host would tie.
__global__ void __launch_bounds__(scoring_threads) products_of_rows(Floats left, Floats right, Floats products) {
  follow_earlier_kernels();
  auto& panels = shared_memory<Panel[2]>();
  const int row = thread_index() / thread_side;
  const int column = thread_index() % thread_side;
  float sums[own_side * own_side] = {};
  for (int first = 0; first < left.width; first += thread_side) {
    load_panel(left, block_row() * square_side, first, panels[0]);
    load_panel(right, block_column() * square_side, first, panels[1]);
    __syncthreads();
    for (int depth = 0; depth < thread_side; ++depth) {
#pragma unroll
      for (int i = 0; i < own_side * own_side; ++i) {
        sums[i] = fmaf(panels[0][depth][row + i / own_side * thread_side],
                       panels[1][depth][column + i % own_side * thread_side], sums[i]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < own_side * own_side; ++i) {
    const int to_row = block_row() * square_side + row + i / own_side * thread_side;
    const int to_column = block_column() * square_side + column + i % own_side * thread_side;
    if (to_row < products.height && to_column < products.width) products[to_row][to_column] = sums[i];
  }
}

/// A warp for each row.
__global__ void dots_of_rows(Floats rows, Floats others, const float* common, float* results) {
  follow_earlier_kernels();
  const int row = block_column() * scoring_warps + warp_index();
  if (row >= rows.height) return;
  float sum = 0;
  for (int i = lane_index(); i < rows.width; i += warp_size) {
    const float other = (others.data != nullptr ? others[row][i] : 0) + (common != nullptr ? common[i] : 0);
    sum = fmaf(rows[row][i], other, sum);
  }
  sum = lane_sum(sum);
  if (lane_index() == 0) results[row] = sum;
}

using PartialSums = float[scoring_warps][warp_size];

/// A block for each 32 columns, whose warps take the rows in turn.
__global__ void sum_of_rows(Floats rows, const float* weights, float* sum) {
  follow_earlier_kernels();
  const int column = block_column() * warp_size + lane_index();
  float own = 0;
  for (int row = warp_index(); column < rows.width && row < rows.height; row += scoring_warps) {
    own = fmaf(weights != nullptr ? weights[row] : 1, rows[row][column], own);
  }
  auto& parts = shared_memory<PartialSums>();
  parts[warp_index()][lane_index()] = own;
  __syncthreads();
  if (warp_index() > 0 || column >= rows.width) return;
  for (int warp = 1; warp < scoring_warps; ++warp) {
    own += parts[warp][lane_index()];
  }
  sum[column] = own;
}

/// A block for each row.
__global__ void __launch_bounds__(scoring_threads) softmax_of_rows(Floats rows, const int* seen) {
  follow_earlier_kernels();
  float* row = rows[block_column()];
  const int count = seen[block_column()];
  float largest = -INFINITY;
  for (int i = thread_index(); i < count; i += scoring_threads) {
    largest = fmaxf(largest, row[i]);
  }
  largest = from_ordered_bits(block().largest(ordered_bits(largest)));
  float own = 0;
  for (int i = thread_index(); i < count; i += scoring_threads) {
    own += expf(row[i] - largest);
  }
  const auto total = static_cast<float>(block().sum(own));
  for (int i = thread_index(); i < rows.width; i += scoring_threads) {
    row[i] = i < count ? expf(row[i] - largest) / total : 0;
  }
}

/// A block for each list.
__global__ void __launch_bounds__(scoring_threads)
    cutoffs_of_lists(const Rank* ranks, const int* starts, int count, Rank* cutoffs) {
  follow_earlier_kernels();
  const int first = starts[block_column()];
  const int end = starts[block_column() + 1];
  const Rank cutoff = bisect(64, [&](Rank bound) {
    int own = 0;
    for (int i = first + thread_index(); i < end; i += scoring_threads) {
      own += ranks[i] >= bound ? 1 : 0;
    }
    int all = 0;
    block().sum_before(own, all);
    return all >= count;
  });
  if (thread_index() == 0) cutoffs[block_column()] = cutoff;
}

}  // namespace

void multiply_by_rows(Stream& stream, Floats left, Floats right, Floats products) {
  const Grid grid{parts_of(right.height, square_side), parts_of(left.height, square_side), scoring_threads,
                  sizeof(Panel[2])};
  launch(stream, grid, products_of_rows, left, right, products);
}

void dot_rows(Stream& stream, Floats rows, Floats others, const float* common, float* results) {
  launch(stream, {parts_of(rows.height, scoring_warps), 1, scoring_threads}, dots_of_rows, rows, others, common,
         results);
}

void add_up_rows(Stream& stream, Floats rows, const float* weights, float* sum) {
  launch(stream, {parts_of(rows.width, warp_size), 1, scoring_threads, sizeof(PartialSums)}, sum_of_rows, rows, weights,
         sum);
}

void softmax_rows(Stream& stream, Floats rows, const int* seen) {
  launch(stream, {rows.height, 1, scoring_threads, sizeof(Collectives)}, softmax_of_rows, rows, seen);
}

void find_cutoffs(Stream& stream, const std::uint64_t* ranks, const int* starts, int lists, int count,
                  std::uint64_t* cutoffs) {
  launch(stream, {lists, 1, scoring_threads, sizeof(Collectives)}, cutoffs_of_lists, ranks, starts, count, cutoffs);
}

}  // namespace serve::detail::gpu
