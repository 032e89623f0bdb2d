// Joins the parts of an attention that was split over its context (Dao et al., Flash-Decoding, 2023).

#include "kernels/cuda/device/attention.cuh"

namespace serve::detail::gpu {
namespace {

/// A block for each split row and query head, and a thread for each pair of values.
__global__ void merge_split_rows(const __grid_constant__ Attention attention) {
  release_next_kernel();
  if (block_column() >= attention.split_rows().size) return await_earlier_kernels();
  const SplitRow split = attention.split_rows()[block_column()];
  await_earlier_kernels();

  const int head = block_row();
  const auto part = [&](int i) { return (split.first_part + i * split.part_stride) * attention.query_heads + head; };
  const int column = 2 * thread_index();
  const float2 gates = output_gates(attention, split.row, head, column < attention.head_size ? column : 0);
  float largest = -INFINITY;
  for (int i = lane_index(); i < split.parts; i += warp_size) {
    largest = fmaxf(largest, attention.part_weights[part(i)].largest);
  }
  largest = lane_max(largest);

  if (column >= attention.head_size) return;
  float total = 0;
  float2 sums{};
#pragma unroll 16
  for (int i = 0; i < split.parts; ++i) {
    const PartWeight weight = attention.part_weights[part(i)];
    const float2 values = as<float2>(attention.parts + part(i) * attention.head_size + column);
    const float factor = fast_exp2(weight.largest - largest);
    total = fmaf(weight.sum, factor, total);
    sums = {fmaf(values.x, factor, sums.x), fmaf(values.y, factor, sums.y)};
  }
  const float inverse = fast_reciprocal(total);
  write_output(attention, split.row, head, column, sums.x * gates.x * inverse, sums.y * gates.y * inverse);
}

}  // namespace

void merge_parts(Stream& stream, const Attention& attention, const StepSizes& sizes) {
  const Grid grid{sizes.split_rows, attention.query_heads, padded(attention.head_size / 2, warp_size)};
  launch(stream, grid, merge_split_rows, attention);
}

}  // namespace serve::detail::gpu
