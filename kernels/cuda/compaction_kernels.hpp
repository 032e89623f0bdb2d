#pragma once
// KV eviction's moves. A sequence's surviving tokens are packed side by side, and then spread over its new pages.

#include <cstddef>

#include "kernels/cuda/runtime.hpp"

namespace serve::detail::gpu {

/// The keys, or the values, of one KV head. All that it points to may be the host's pinned memory.
struct TokenMove {
  const Bytes* frames;  ///< For each block of tokens, where its first one lies in the pool.
  const int* indices;   ///< Of the tokens to move; null for the first `count`.
  std::byte* packed;
  int count;
  int token_bytes;
};

struct TokenMoves {
  enum class Direction { pack, spread };

  const TokenMove* moves;
  std::byte* pool;
  int block_size;
  Direction direction;
};

/// `most_tokens` is the largest count of the `count` moves.
void move_tokens(Stream& stream, const TokenMoves& moves, int count, int most_tokens);

}  // namespace serve::detail::gpu
