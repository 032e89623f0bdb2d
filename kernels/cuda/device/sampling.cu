// Sampling. Many blocks find a row's largest logit, which is all that greedy decoding needs. Otherwise one block draws
// the row's token. With few rows that would leave the device idle, so first a block for each slice of the vocabulary
// drops what cannot be drawn.

#include <algorithm>

#include "kernels/cuda/device/candidates.cuh"
#include "kernels/cuda/tuning.hpp"

namespace serve::detail::gpu {
namespace {

/// One row's draw, as a block sees it. Every thread makes the same calls.
class RowDraw {
 public:
  __device__ RowDraw(const Sampler& sampler, int row, int slices)
      : sampler_(sampler),
        draw_(sampler.step->draws[row]),
        logits_(sampler.logits[row]),
        summaries_(sampler.slices[row]),
        slices_(slices),
        peak_(block().largest(thread_index() < slices ? summaries_[thread_index()].peak : 0)) {}

  /// Leaves in the slice's part of `room` its tokens that the row's cuts could keep.
  __device__ void narrow(int slice, TokenScore* room) const {
    if (is_damaged() || is_plain_greedy()) return;
    Candidates candidates = of_slice(slice, room + slice * span());
    const Rank own_best = candidates.own_best();
    const Rank best = block().largest(own_best);
    double dropped = 0;
    if (draw_.temperature > 0 && has_top_k()) {
      keep_top_k(candidates, own_best, draw_.top_k);
    } else if (draw_.temperature > 0) {
      // Under penalties the row's best is not known yet. The slice's is no larger, so weights err on the high side.
      const float reference = from_rank(is_penalised() ? best : peak_).score;
      const double least = is_penalised()    ? 0
                           : draw_.top_p < 1 ? negligible_weight(share(), 1, sampler_.vocabulary)
                                             : INFINITY;
      dropped = candidates.sum([&](TokenScore one) {
        const float weight = weight_of(one.score, reference);
        return weight < least ? weight : 0;
      });
      candidates.filter([&](const TokenScore& one) {
        const float weight = weight_of(one.score, reference);
        return weight > 0 && weight >= least;
      });
    }
    if (thread_index() != 0) return;
    summaries_[slice].best = best;
    summaries_[slice].dropped = dropped;
    summaries_[slice].kept = candidates.count();
  }

  __device__ TokenId token(TokenScore* room, bool narrowed) const {
    if (is_damaged()) return damaged_logits;
    if (is_plain_greedy()) return from_rank(peak_).token;
    if (!narrowed) {
      Candidates candidates = penalised({room, logits_, 0, sampler_.vocabulary});
      return drawn_from(candidates, from_rank(block().largest(candidates.own_best())), 0);
    }
    const SliceSummary own = thread_index() < slices_ ? summaries_[thread_index()] : SliceSummary{};
    const TokenScore best = from_rank(block().largest(own.best));
    if (draw_.temperature <= 0) return best.token;
    if (!is_penalised() && !has_top_k() && draw_.top_p >= 1) return drawn_by_slices(room, own.dropped, best);
    Candidates candidates = Candidates::joined(room, span(), own.kept);
    return drawn_from(candidates, best, block().sum(own.dropped));
  }

 private:
  __device__ bool is_damaged() const { return peak_ == damaged_rank || from_rank(peak_).score == -INFINITY; }
  __device__ bool is_penalised() const { return draw_.prompt_tokens + draw_.output_tokens > 0 || !draw_.may_stop; }
  __device__ bool is_plain_greedy() const { return draw_.temperature <= 0 && !is_penalised(); }
  __device__ bool has_top_k() const { return draw_.top_k > 0 && draw_.top_k < sampler_.vocabulary; }
  __device__ double share() const { return fmaxf(draw_.top_p, 0); }
  __device__ int span() const { return parts_of(sampler_.vocabulary, slices_); }

  /// The probability over the best token's, or 0 below min_p.
  __device__ float weight_of(float score, float best) const {
    const float weight = expf((score - best) / draw_.temperature);
    return weight >= draw_.min_p ? weight : 0;
  }

  __device__ Candidates penalised(Candidates candidates) const {
    const TokenId* stops = sampler_.step->penalised.data + draw_.first_penalised;
    const TokenId* prompt = stops + draw_.stop_tokens;
    candidates.penalise({prompt, draw_.prompt_tokens}, logits_, draw_.repetition_penalty, 0);
    candidates.penalise({prompt + draw_.prompt_tokens, draw_.output_tokens}, logits_, draw_.repetition_penalty,
                        draw_.presence_penalty);
    candidates.penalise({stops, draw_.may_stop ? 0 : draw_.stop_tokens}, logits_, 1, INFINITY);
    return candidates;
  }

  __device__ Candidates of_slice(int slice, TokenScore* room) const {
    return penalised({room, logits_, slice * span(), min((slice + 1) * span(), sampler_.vocabulary)});
  }

  __device__ void to_weights(Candidates& candidates, TokenScore best) const {
    candidates.filter([&](TokenScore& candidate) {
      candidate.score = weight_of(candidate.score, best.score);
      return candidate.score > 0;
    });
  }

  __device__ TokenId drawn_from(Candidates& candidates, TokenScore best, double dropped) const {
    if (draw_.temperature <= 0) return best.token;
    if (has_top_k()) keep_top_k(candidates, candidates.own_best(), draw_.top_k);
    to_weights(candidates, best);
    if (candidates.count() == 0) return best.token;
    if (draw_.top_p < 1) keep_nucleus(candidates, share(), dropped, sampler_.vocabulary);
    return candidates.invert(draw_.unit);
  }

  /// With no cut to find, the slices' masses choose a slice, and only that one is read again.
  __device__ TokenId drawn_by_slices(TokenScore* room, double own_mass, TokenScore best) const {
    double total = 0;
    const double before = block().sum_before(own_mass, total);
    if (total == 0) return best.token;
    const double target = draw_.unit * total;
    const auto slice = static_cast<int>(block().largest(own_mass > 0 && before <= target ? thread_index() : 0));
    const double unit = block().sum(thread_index() == slice ? (target - before) / own_mass : 0);
    Candidates candidates = of_slice(slice, room);
    to_weights(candidates, best);
    return candidates.invert(unit);
  }

  const Sampler& sampler_;
  Draw draw_;
  const float* logits_;
  SliceSummary* summaries_;
  int slices_;
  Rank peak_;
};

__global__ void __launch_bounds__(sampling_threads) find_peaks(Sampler sampler) {
  follow_earlier_kernels();
  const int row = block_row();
  if (row >= sampler.step->draws.size) return;
  const int stride = static_cast<int>(gridDim.x) * sampling_threads;
  Rank best = 0;
#pragma unroll 8
  for (int token = block_column() * sampling_threads + thread_index(); token < sampler.vocabulary; token += stride) {
    const float logit = sampler.logits[row][token];
    best = Larger{}(best, logit < INFINITY ? rank_of({token, logit}) : damaged_rank);
  }
  best = block().largest(best);
  if (thread_index() == 0) sampler.slices[row][block_column()].peak = best;
}

__global__ void __launch_bounds__(sampling_threads) narrow_slices(const __grid_constant__ Sampler sampler) {
  follow_earlier_kernels();
  if (block_row() >= sampler.step->draws.size) return;
  RowDraw(sampler, block_row(), static_cast<int>(gridDim.x)).narrow(block_column(), sampler.candidates[block_row()]);
}

__global__ void __launch_bounds__(sampling_threads, 1)
    draw_rows(const __grid_constant__ Sampler sampler, int slices, bool narrowed) {
  follow_earlier_kernels();
  for (int row = block_column(); row < sampler.step->draws.size; row += static_cast<int>(gridDim.x)) {
    const TokenId token = RowDraw(sampler, row, slices).token(sampler.candidates[block_column()], narrowed);
    if (thread_index() == 0) sampler.tokens[row] = token;
  }
}

}  // namespace

void draw_tokens(Stream& stream, const Sampler& sampler, int rows, bool batch_invariant) {
  const int slices = std::min(most_logit_slices, parts_of(sampler.vocabulary, 8 * sampling_threads));
  const Grid by_slice{slices, rows, sampling_threads, sizeof(Collectives)};
  const bool narrowed = !batch_invariant && rows <= std::min(tuning().most_sliced_rows, most_drawers);
  launch(stream, by_slice, find_peaks, sampler);
  if (narrowed) launch(stream, by_slice, narrow_slices, sampler);
  launch(stream, {std::min(rows, most_drawers), 1, sampling_threads, sizeof(Collectives)}, draw_rows, sampler, slices,
         narrowed);
}

}  // namespace serve::detail::gpu
