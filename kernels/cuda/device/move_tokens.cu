#include "kernels/cuda/compaction_kernels.hpp"
#include "kernels/cuda/device/warp.cuh"

namespace serve::detail::gpu {
namespace {

constexpr int moving_warps = 8;

template <class Word>
__device__ void copy_by_warp(std::byte* to, const std::byte* from, int bytes) {
  constexpr int word_bytes = sizeof(Word);
  for (int at = lane_index() * word_bytes; at < bytes; at += warp_size * word_bytes) {
    as<Word>(to + at) = as<Word>(from + at);
  }
}

/// A row of blocks for each move, and a warp for each token.
__global__ void move_kv_tokens(TokenMoves all) {
  follow_earlier_kernels();
  const TokenMove move = all.moves[block_row()];
  const int token = block_column() * moving_warps + warp_index();
  if (token >= move.count) return;
  const int index = move.indices != nullptr ? move.indices[token] : token;
  std::byte* paged = all.pool + move.frames[index / all.block_size] + Bytes{index % all.block_size} * move.token_bytes;
  std::byte* packed = move.packed + Bytes{token} * move.token_bytes;
  std::byte* to = all.direction == TokenMoves::Direction::pack ? packed : paged;
  const std::byte* from = all.direction == TokenMoves::Direction::pack ? paged : packed;
  if (move.token_bytes % sizeof(uint4) == 0) return copy_by_warp<uint4>(to, from, move.token_bytes);
  copy_by_warp<std::byte>(to, from, move.token_bytes);
}

}  // namespace

void move_tokens(Stream& stream, const TokenMoves& moves, int count, int most_tokens) {
  launch(stream, {parts_of(most_tokens, moving_warps), count, moving_warps * warp_size}, move_kv_tokens, moves);
}

}  // namespace serve::detail::gpu
