#pragma once
// From logits to tokens, by the steps and the order of ties of src/backend/sampler.cpp.

#include <cstdint>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/step_tables.hpp"

namespace serve::detail::gpu {

/// In place of a token, if a logit is NaN or +infinity, or all are -infinity.
inline constexpr TokenId damaged_logits = -1;

/// The most blocks that look for one row's largest logit.
inline constexpr int most_logit_slices = 64;
/// The most rows that are drawn at once; each needs room for as many candidates as there are tokens.
inline constexpr int most_drawers = 128;

struct alignas(8) TokenScore {
  TokenId token;
  float score;
};

/// What the blocks that share a row's logits find. The two ranks order tokens by their score.
struct SliceSummary {
  std::uint64_t peak = 0;  ///< Of the largest logit.
  std::uint64_t best = 0;  ///< The same after penalties.
  double dropped = 0;      ///< The mass of the tokens that were dropped for their small weight.
  int kept = 0;
};

struct Sampler {
  const StepTables* step = nullptr;
  RowView<float> logits;
  int vocabulary = 0;  ///< Without the padding, which is never drawn.
  RowView<SliceSummary> slices;
  RowView<TokenScore> candidates;  ///< By drawer.
  TokenId* tokens = nullptr;       ///< By logit row.
};

/// The order in which a row's mass is summed depends on the number of rows, unless it is to be `batch_invariant`.
void draw_tokens(Stream& stream, const Sampler& sampler, int rows, bool batch_invariant = false);

/// Replaces each pending_token() in the step's tables by what the step before has `drawn`, which may be pinned memory.
void fill_in_pending_tokens(Stream& stream, const StepTables* step, const TokenId* drawn);

}  // namespace serve::detail::gpu
