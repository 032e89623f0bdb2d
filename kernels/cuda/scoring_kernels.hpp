#pragma once
// KV eviction's arithmetic, on one KV head's keys or values in fp32. No sum uses atomics, so a request that is
// preempted chooses the same tokens again.

#include <cstdint>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/views.hpp"

namespace serve::detail::gpu {

/// Row after row, with no gaps.
struct Floats {
  float* data = nullptr;
  int height = 0;
  int width = 0;

  SERVE_HOST_DEVICE float* operator[](int row) const { return data + std::int64_t{row} * width; }
};

/// products[i][j] = left[i] . right[j]
void multiply_by_rows(Stream& stream, Floats left, Floats right, Floats products);
/// results[i] = rows[i] . (others[i] + common). Either of the two may be null.
void dot_rows(Stream& stream, Floats rows, Floats others, const float* common, float* results);
/// Without `weights`, each is 1.
void add_up_rows(Stream& stream, Floats rows, const float* weights, float* sum);
/// Over the first `seen[i]` values of row i. The others become 0.
void softmax_rows(Stream& stream, Floats rows, const int* seen);

/// List i is `ranks[starts[i]]` up to `ranks[starts[i + 1]]`. Selection::cutoffs has the meaning.
void find_cutoffs(Stream& stream, const std::uint64_t* ranks, const int* starts, int lists, int count,
                  std::uint64_t* cutoffs);

}  // namespace serve::detail::gpu
