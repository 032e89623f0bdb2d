#pragma once
// Products of 16 x 16 tiles on tensor cores. A tile is spread over a warp's registers, in the layouts that mma()
// states.

#include "kernels/cuda/device/warp.cuh"

namespace serve::detail::gpu {

inline constexpr int tile_size = 16;

/// Rows of shared memory are this many values longer than they need be, so that eight of them lie in different banks.
inline constexpr int bank_padding = 8;

struct LeftTile {
  uint4 pairs;
};

struct RightTile {
  uint4 pairs;
};

/// A lane holds eight values, numbered 0 to 7, of two rows. An even value and the next are neighbours in a row.
struct SumTile {
  float halves[2][4] = {};

  __device__ float& operator[](int i) { return halves[i / 4][i % 4]; }
  __device__ float operator[](int i) const { return halves[i / 4][i % 4]; }
  /// Which of the lane's two rows value `i` is in.
  __device__ static int side(int i) { return i / 2 % 2; }
  __device__ static int row(int i) { return lane_index() / 4 + 8 * side(i); }
  __device__ static int column(int i) { return i / 4 * 8 + lane_index() % 4 * 2 + i % 2; }

  __device__ void add_product(const LeftTile& left, const RightTile& right) {
    mma(halves[0], left.pairs, {right.pairs.x, right.pairs.y});
    mma(halves[1], left.pairs, {right.pairs.z, right.pairs.w});
  }

  /// The two layouts agree, so no value leaves its lane.
  __device__ LeftTile rounded() const {
    const SumTile& sums = *this;
    return {
        {pair_of(sums[0], sums[1]), pair_of(sums[2], sums[3]), pair_of(sums[4], sums[5]), pair_of(sums[6], sums[7])}};
  }
};

// These load the tile of `rows` that starts at `column`, from shared memory.

template <int Stride>
__device__ LeftTile left_tile(const BFloat16 (*rows)[Stride], int column) {
  return {load_matrices(&rows[lane_index() % 16][column + lane_index() / 16 * 8])};
}

template <int Stride>
__device__ RightTile right_tile(const BFloat16 (*rows)[Stride], int column) {
  return {load_matrices_transposed(&rows[lane_index() % 16][column + lane_index() / 16 * 8])};
}

/// left * transposed_right_tile(rows) holds the dot products of left's rows with these.
template <int Stride>
__device__ RightTile transposed_right_tile(const BFloat16 (*rows)[Stride], int column) {
  return {load_matrices(&rows[lane_index() / 16 * 8 + lane_index() % 8][column + lane_index() / 8 % 2 * 8])};
}

}  // namespace serve::detail::gpu
