#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/device/warp.cuh"

namespace serve::detail::gpu {
namespace {

/// A block for each row and KV head, with a warp for its key and one for its value.
__global__ void copy_to_rings(const __grid_constant__ Attention attention) {
  follow_earlier_kernels();
  if (block_column() >= attention.step->places.size || 8 * lane_index() >= attention.head_size) return;
  const RowPlace place = attention.step->places[block_column()];
  if (place.position < place.recent.end_position - attention.ring_tokens) return;
  const KvHalf half = warp_index() == 0 ? KvHalf::keys : KvHalf::values;
  as<uint4>(attention.in_ring(half, place.recent, block_row(), place.position) + 8 * lane_index()) =
      as<uint4>(attention.projected(half, block_column(), block_row()) + 8 * lane_index());
}

}  // namespace

void advance_rings(Stream& stream, const Attention& attention, const StepSizes& sizes) {
  launch(stream, {sizes.rows, attention.kv_heads, 2 * warp_size}, copy_to_rings, attention);
}

}  // namespace serve::detail::gpu
