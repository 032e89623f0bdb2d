// Matrices times a few rows. This is most of a decoding step, and all that counts is that memory never stands still.
//
// A block has one strip, or a strip each of gate and up. Its warps take the strip's patches in turn, each with several
// loads in flight, and add their sums up through shared memory. Weights do not depend on the kernel before, so the
// first of them are on their way while that one still runs.

#include <algorithm>

#include "kernels/cuda/device/packings.cuh"

namespace serve::detail::gpu {
namespace {

constexpr int most_thin_warps = 16;
constexpr int most_thin_threads = most_thin_warps * warp_size;

/// A warp's part in a strip.
template <class Layout, int Octets>
class PatchStream {
 public:
  __device__ PatchStream(const PackedMatrix& matrix, int strip, int first, int stride)
      : matrix_(matrix), strip_(strip), first_(first), stride_(stride) {
#pragma unroll
    for (int slot = 0; slot < depth; ++slot) {
      const int patch = first + slot * stride;
      if (patch < matrix.patches) weights_[slot] = load_fragment<Layout>(matrix, strip, patch);
    }
  }

  __device__ void start(Activations input, int rows) {
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) {
      // A lane with no token repeats the last, which costs no more traffic and no branch.
      rows_[octet] = input[min(8 * octet + lane_index() / 4, rows - 1)] + lane_index() % 4 * 8;
    }
#pragma unroll
    for (int slot = 0; slot < depth; ++slot) {
      if (first_ + slot * stride_ < matrix_.patches) load_inputs(slot, first_ + slot * stride_);
    }
  }

  __device__ void add_products(float (&sums)[Octets][4]) {
    for (int round = first_; round < matrix_.patches; round += depth * stride_) {
#pragma unroll
      for (int slot = 0; slot < depth; ++slot) {
        const int patch = round + slot * stride_;
        if (patch < matrix_.patches) add_product(slot, sums);
        const int next = patch + depth * stride_;
        if (next < matrix_.patches) {
          weights_[slot] = load_fragment<Layout>(matrix_, strip_, next);
          load_inputs(slot, next);
        }
      }
    }
  }

 private:
  /// Patches in flight, as many as fit in about 50 registers.
  static constexpr int depth = std::max(2, 56 / (4 * Layout::pieces + 2 * Layout::numbers + 8 * Octets));

  __device__ void load_inputs(int slot, int patch) {
#pragma unroll
    for (int i = 0; i < patch_groups * Octets; ++i) {
      inputs_[slot][i] = as<uint4>(rows_[i % Octets] + patch * patch_inputs + i / Octets * group_size);
    }
  }

  __device__ void add_product(int slot, float (&sums)[Octets][4]) const {
#pragma unroll
    for (int group = 0; group < patch_groups; ++group) {
      const WeightGroup<Layout> weights(matrix_, weights_[slot], group);
#pragma unroll
      for (int octet = 0; octet < Octets; ++octet) {
        weights.add_product(inputs_[slot][group * Octets + octet], sums[octet]);
      }
    }
  }

  const PackedMatrix& matrix_;
  int strip_;
  int first_;
  int stride_;
  const BFloat16* rows_[Octets] = {};
  Layout weights_[depth];
  uint4 inputs_[depth][patch_groups * Octets];
};

/// By warp, row and output.
using WarpSums = float[most_thin_rows][strip_outputs];

/// The one result that a thread finishes. Half a warp has a row.
class Result {
 public:
  /// Loads all that it needs but the sums, so that no load is left for the end.
  __device__ Result(const Product& product, const SplitNorm& norm, const PackedMatrix& matrix, int strip)
      : row_(thread_index() / strip_outputs), output_(strip * strip_outputs + thread_index() % strip_outputs) {
    present_ = row_ < product.rows && output_ < matrix.outputs;
    if (2 * warp_index() >= product.rows) return;
    if (product.ending == Ending::add) {
      if (present_) residual_ = product.wide_output[row_][matrix.column + output_];
      if (present_ && norm.squares.data != nullptr) factor_ = norm.factors[matrix.column + output_];
    } else if (norm.squares.data != nullptr) {
      const float* by_strip = norm.squares[min(row_, product.rows - 1)];
      float squares = 0;
#pragma unroll 10
      for (int i = thread_index() % strip_outputs; i < parts_of(norm.width, strip_outputs); i += strip_outputs) {
        squares += by_strip[i];
      }
      scale_ = inverse_rms(lane_sum<strip_outputs>(squares), norm.width, norm.epsilon);
    }
  }

  __device__ void finish(const Product& product, const SplitNorm& norm, const PackedMatrix& matrix,
                         const WarpSums* sums, int warps) const {
    if (2 * warp_index() >= product.rows) return;
    const float value = total(matrix, sums, warps);
    const int column = matrix.column + output_;
    if (product.ending == Ending::add) return add(product, norm, column, residual_ + value);
    if (!present_) return;
    if (product.ending == Ending::store) product.output[row_][column] = narrow(value);
    if (product.ending == Ending::store_fp32) product.wide_output[row_][column] = value;
    if (product.ending == Ending::gate) {
      product.output[row_][column] = narrow(silu(value) * total(product.matrices[1], sums + warps, warps));
    }
  }

 private:
  __device__ float total(const PackedMatrix& matrix, const WarpSums* sums, int warps) const {
    if (!present_) return 0;
    float sum = 0;
    for (int warp = 0; warp < warps; ++warp) {
      sum += sums[warp][row_][output_ % strip_outputs];
    }
    return fmaf(sum, scale_, matrix.bias != nullptr ? matrix.bias[output_] : 0);
  }

  __device__ void add(const Product& product, const SplitNorm& norm, int column, float sum) const {
    if (present_) product.wide_output[row_][column] = sum;
    if (norm.squares.data == nullptr) return;
    const float squares = lane_sum<strip_outputs>(sum * sum);
    if (present_) norm.weighted[row_][column] = narrow(sum * factor_);
    if (present_ && column % strip_outputs == 0) norm.squares[row_][column / strip_outputs] = squares;
  }

  int row_;
  int output_;
  bool present_ = false;
  float scale_ = 1;
  float residual_ = 0;
  float factor_ = 0;
};

/// Rows come in `Octets` eights.
template <int Octets>
__global__ void __launch_bounds__(most_thin_threads)
    thin_matmul(const __grid_constant__ Product product, const __grid_constant__ SplitNorm norm) {
  release_next_kernel();
  const bool gated = product.ending == Ending::gate;
  const int warps = gated ? block_warps() / 2 : block_warps();
  const Assignment assignment = assignment_of(product, block_column(), 1);
  const PackedMatrix& first = product.matrices[assignment.matrix];
  const int strip = assignment.block;
  with_layout(first.form, [&]<class Layout>(Layout) {
    const PackedMatrix& matrix = product.matrices[assignment.matrix + warp_index() / warps];
    PatchStream<Layout, Octets> patches(matrix, strip, warp_index() % warps, warps);

    await_earlier_kernels();
    patches.start(product.input, product.rows);
    const Result result(product, norm, first, strip);
    float sums[Octets][4] = {};
    patches.add_products(sums);

    WarpSums* shared = &shared_memory<WarpSums>();
#pragma unroll
    for (int i = 0; i < 4 * Octets; ++i) {
      const int row = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      shared[warp_index()][row][lane_index() / 4 + i / 2 % 2 * 8] = sums[i / 4][i % 4];
    }
    __syncthreads();
    result.finish(product, norm, first, shared, warps);
  });
}

}  // namespace

void multiply_thin(Stream& stream, const Product& product, const SplitNorm& norm) {
  const PackedMatrix& first = product.matrices[0];
  const int strips = blocks_for(product, 1);
  const int sides = product.ending == Ending::gate ? 2 : 1;
  // Warps for each multiprocessor, to keep memory busy. The counts are estimates, and have not been tuned.
  const int wanted = (product.ending == Ending::add ? 10 : 18) * device().multiprocessors / strips;
  const int fewest = std::max(parts_of(product.rows, 2 * sides), 2);  // Half a warp finishes a row.
  const int warps = sides * std::clamp(std::min(wanted, first.patches), fewest, most_thin_warps / sides);
  const Grid grid{strips / sides, 1, warps * warp_size, warps * sizeof(WarpSums)};
  launch(stream, grid, product.rows <= 8 ? thin_matmul<1> : thin_matmul<2>, product, norm);
}

}  // namespace serve::detail::gpu
