// Matrices times a few rows. This is most of a decoding step, and all that counts is that memory never stands still.
//
// A block has one strip, or a strip each of gate and up. Its warps take the strip's patches in turn, each with several
// loads in flight, and add their sums up through shared memory. Weights do not depend on the kernel before, so the
// first of them are on their way while that one still runs.

#include <algorithm>

#include "kernels/cuda/device/patch_streams.cuh"
#include "kernels/cuda/tuning.hpp"

namespace serve::detail::gpu {
namespace {

constexpr int most_thin_warps = 16;
constexpr int most_thin_threads = most_thin_warps * warp_size;

/// A warp's shared memory, which has its ring and afterwards its sums.
template <int RingBytes>
union alignas(16) WarpRoom {
  std::byte ring[RingBytes > 0 ? RingBytes : 1];
  float sums[most_thin_rows][strip_outputs];
};

/// The one result that a thread finishes. Half a warp has a row.
class Result {
 public:
  /// Loads all that it needs but the sums, so that no load is left for the end.
  __device__ Result(const Product& product, const SplitNorm& norm, const PackedMatrix& matrix, int strip) {
    if (2 * warp_index() >= product.rows) return;
    const int output = strip * strip_outputs + in_strip();
    if (row() < product.rows && output < matrix.outputs) column_ = matrix.column + output;
    if (is_present() && matrix.bias != nullptr) start_ = matrix.bias[output];
    if (product.ending == Ending::add) {
      if (is_present()) start_ += product.wide_output[row()][column_];
      if (is_present() && norm.squares.data != nullptr) factor_ = norm.factors[column_];
    } else if (norm.squares.data != nullptr) {
      const float* by_strip = norm.squares[min(row(), product.rows - 1)];
      float squares = 0;
#pragma unroll 10
      for (int i = in_strip(); i < parts_of(norm.width, strip_outputs); i += strip_outputs) {
        squares += by_strip[i];
      }
      factor_ = inverse_rms(lane_sum<strip_outputs>(squares), norm.width, norm.epsilon);
    }
  }

  __device__ void finish(const Product& product, const SplitNorm& norm, const auto* rooms, int warps) const {
    if (2 * warp_index() >= product.rows) return;
    if (product.ending == Ending::add) return add(product, norm, start_ + total(rooms, warps));
    if (!is_present()) return;
    const float value = fmaf(total(rooms, warps), factor_, start_);
    if (product.ending == Ending::store) product.output[row()][column_] = narrow(value);
    if (product.ending == Ending::store_fp32) product.wide_output[row()][column_] = value;
    if (product.ending == Ending::gate) {
      const float* bias = product.matrices[1].bias;
      const float up =
          fmaf(total(rooms + warps, warps), factor_, bias != nullptr ? bias[column_ - product.matrices[0].column] : 0);
      product.output[row()][column_] = narrow(silu(value) * up);
    }
  }

 private:
  __device__ static int row() { return thread_index() / strip_outputs; }
  __device__ static int in_strip() { return thread_index() % strip_outputs; }
  __device__ bool is_present() const { return column_ >= 0; }

  __device__ float total(const auto* rooms, int warps) const {
    float sum = 0;
    for (int warp = 0; is_present() && warp < warps; ++warp) {
      sum += rooms[warp].sums[row()][in_strip()];
    }
    return sum;
  }

  __device__ void add(const Product& product, const SplitNorm& norm, float sum) const {
    if (is_present()) product.wide_output[row()][column_] = sum;
    if (norm.squares.data == nullptr) return;
    const float squares = lane_sum<strip_outputs>(sum * sum);
    if (is_present()) norm.weighted[row()][column_] = narrow(sum * factor_);
    if (is_present() && column_ % strip_outputs == 0) norm.squares[row()][column_ / strip_outputs] = squares;
  }

  int column_ = -1;
  float start_ = 0;   ///< The bias, and the residual if it is added to.
  float factor_ = 1;  ///< The norm's own if the product begins it, and 1 over the root mean square if it completes it.
};

/// Rows come in `Octets` eights. With a ring and one of those, two of the largest blocks fit in a multiprocessor's
/// registers.
template <int Octets, int RingBytes>
__global__ void __launch_bounds__(most_thin_threads, RingBytes > 0 && Octets == 1 ? 2 : 1)
    thin_matmul(const __grid_constant__ Product product, const __grid_constant__ SplitNorm norm) {
  release_next_kernel();
  const bool gated = product.ending == Ending::gate;
  const int warps = gated ? block_warps() / 2 : block_warps();
  const Assignment assignment = assignment_of(product, block_column(), 1);
  const PackedMatrix& first = product.matrices[assignment.matrix];
  const int strip = assignment.block;
  with_layout(first.form, [&]<class Layout>(Layout) {
    const PackedMatrix& matrix = product.matrices[assignment.matrix + warp_index() / warps];
    auto* rooms = &shared_memory<WarpRoom<RingBytes>>();
    std::conditional_t<RingBytes == 0, RegisterStream<Layout, Octets>, RingStream<Layout, Octets, RingBytes>> patches(
        {matrix, strip, warp_index() % warps, warps}, rooms[warp_index()].ring);

    await_earlier_kernels();
    patches.start(product.input, product.rows);
    const Result result(product, norm, first, strip);
    float sums[Octets][4] = {};
    patches.add_products(sums);

#pragma unroll
    for (int i = 0; i < 4 * Octets; ++i) {
      const int row = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      rooms[warp_index()].sums[row][lane_index() / 4 + i / 2 % 2 * 8] = sums[i / 4][i % 4];
    }
    __syncthreads();
    result.finish(product, norm, rooms, warps);
  });
}

/// A block gets the most warps with which all blocks run at once. A second wave would be nearly empty.
template <int RingBytes>
void launch_thin(Stream& stream, const Product& product, const SplitNorm& norm) {
  const auto kernel = product.rows <= 8 ? thin_matmul<1, RingBytes> : thin_matmul<2, RingBytes>;
  const int sides = product.ending == Ending::gate ? 2 : 1;
  const int blocks = blocks_for(product, 1) / sides;
  const auto grid_with = [&](int warps_of_side) {
    const int warps = sides * warps_of_side;
    return Grid{blocks, 1, warps * warp_size, warps * sizeof(WarpRoom<RingBytes>)};
  };
  const auto fits = [&](int warps_of_side) {
    return 100 * parts_of(blocks, device().multiprocessors) <=
           tuning().thin_occupancy_percent * resident_blocks(grid_with(warps_of_side), kernel);
  };
  const int fewest = std::max(parts_of(product.rows, 2 * sides), 2);  // Half a warp finishes a row.
  int warps = std::clamp(product.matrices[0].patches, fewest, most_thin_warps / sides);
  while (warps > fewest && !fits(warps)) {
    --warps;
  }
  launch(stream, grid_with(warps), kernel, product, norm);
}

}  // namespace

void multiply_thin(Stream& stream, const Product& product, const SplitNorm& norm) {
  switch (product.matrices[0].form == Form::bf16 ? tuning().bf16_ring_bytes : tuning().packed_ring_bytes) {
    case 4096:
      return launch_thin<4096>(stream, product, norm);
    case 6144:
      return launch_thin<6144>(stream, product, norm);
    default:
      return launch_thin<0>(stream, product, norm);
  }
}

}  // namespace serve::detail::gpu
