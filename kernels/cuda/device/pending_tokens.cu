#include "kernels/cuda/device/warp.cuh"
#include "kernels/cuda/sampling_kernels.hpp"

namespace serve::detail::gpu {
namespace {

constexpr int filling_blocks = 32;

__device__ void fill_in(List<TokenId> tokens, const TokenId* drawn) {
  for (int i = block_column() * block_threads() + thread_index(); i < tokens.size;
       i += filling_blocks * block_threads()) {
    // Damaged logits are the host's to report. Until then their token only has to be a valid index.
    if (tokens[i] < 0) const_cast<TokenId*>(tokens.data)[i] = max(drawn[~tokens[i]], 0);
  }
}

__global__ void fill_in_tokens(const StepTables* step, const TokenId* drawn) {
  follow_earlier_kernels();
  fill_in(step->tokens, drawn);
  fill_in(step->penalised, drawn);
}

}  // namespace

void fill_in_pending_tokens(Stream& stream, const StepTables* step, const TokenId* drawn) {
  launch(stream, {filling_blocks, 1, 256}, fill_in_tokens, step, drawn);
  stream.fence();  // Kernels take the tables to be constant.
}

}  // namespace serve::detail::gpu
