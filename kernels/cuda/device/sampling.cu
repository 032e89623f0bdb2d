// Sampling. Many blocks find a row's largest logit, which is all that greedy decoding needs. Otherwise one block
// narrows the row to a list of candidates, in the order of their ids. It finds each cut by bisection rather than by
// sorting, and uses no atomics, so a draw is the same every time.

#include <algorithm>

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/device/warp.cuh"
#include "kernels/cuda/sampling_kernels.hpp"

namespace serve::detail::gpu {
namespace {

constexpr int sampling_threads = 256;
constexpr int scan_items = 16;  // to a thread, in a round of a scan

/// A likelier token has a larger rank, and of equals the one with the lower id.
using Rank = std::uint64_t;
constexpr Rank damaged_rank = ~Rank{0};

__device__ std::uint32_t ordered_bits(float score) {
  const auto bits = bits_as<std::uint32_t>(score + 0.0F);  // The addition turns -0 into 0.
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
}

__device__ float from_ordered_bits(std::uint32_t bits) {
  return bits_as<float>((bits >> 31) != 0 ? bits & 0x7fffffff : ~bits);
}

__device__ Rank rank_of(TokenScore candidate) {
  return Rank{ordered_bits(candidate.score)} << 32 | ~static_cast<std::uint32_t>(candidate.token);
}

__device__ TokenScore from_rank(Rank rank) {
  return {static_cast<TokenId>(~static_cast<std::uint32_t>(rank)), from_ordered_bits(rank >> 32)};
}

struct Larger {
  __device__ Rank operator()(Rank left, Rank right) const { return left > right ? left : right; }
};

/// CUB's collectives, with their results in every thread and their storage free again on return.
class Collectives {
 public:
  __device__ Rank largest(Rank rank) { return to_all(RankReduce(storage_.ranks).Reduce(rank, Larger{}), rank_); }
  __device__ double sum(double value) { return to_all(SumReduce(storage_.sums).Sum(value), sum_); }

  /// The sum over the threads before this one. `total` receives that over all.
  template <class T>
  __device__ T sum_before(T value, T& total) {
    T before = 0;
    if constexpr (std::is_same_v<T, int>) {
      Scan<int>(storage_.counts).ExclusiveSum(value, before, total);
    } else {
      Scan<double>(storage_.masses).ExclusiveSum(value, before, total);
    }
    __syncthreads();
    return before;
  }

 private:
  using RankReduce = cub::BlockReduce<Rank, sampling_threads>;
  using SumReduce = cub::BlockReduce<double, sampling_threads>;
  template <class T>
  using Scan = cub::BlockScan<T, sampling_threads, cub::BLOCK_SCAN_WARP_SCANS>;

  /// A reduction's result is in thread 0 alone.
  template <class T>
  __device__ static T to_all(T value, T& place) {
    if (thread_index() == 0) place = value;
    __syncthreads();
    value = place;
    __syncthreads();
    return value;
  }

  union {
    RankReduce::TempStorage ranks;
    SumReduce::TempStorage sums;
    Scan<int>::TempStorage counts;
    Scan<double>::TempStorage masses;
  } storage_;
  Rank rank_;
  double sum_;
};

__device__ Collectives& block() { return shared_memory<Collectives>(); }

/// The largest value of `bits` bits for which `enough` holds. It holds for 0, and for all below any that it holds for.
template <class Enough>
__device__ Rank bisect(int bits, const Enough& enough) {
  Rank found = 0;
  for (int bit = bits - 1; bit >= 0; --bit) {
    if (enough(found | Rank{1} << bit)) found |= Rank{1} << bit;
  }
  return found;
}

/// Tokens with their scores, in rising order of id. Every thread of the block makes the same calls.
class Candidates {
 public:
  __device__ Candidates(TokenScore* room, const float* logits, int count) : items_(room), count_(count) {
#pragma unroll 8
    for (int token = thread_index(); token < count; token += sampling_threads) {
      room[token] = {token, logits[token]};
    }
    __syncthreads();
  }

  __device__ int count() const { return count_; }

  /// Before any is dropped. Starting from the logit charges a repeated token only once.
  __device__ void penalise(List<TokenId> tokens, const float* logits, float repetition, float penalty) const {
    for (int i = thread_index(); i < tokens.size; i += sampling_threads) {
      if (tokens[i] < 0 || tokens[i] >= count_) continue;
      const float logit = logits[tokens[i]];
      items_[tokens[i]].score = (logit > 0 ? logit / repetition : logit * repetition) - penalty;
    }
    __syncthreads();
  }

  /// Among those that this thread would visit.
  __device__ Rank own_best() const {
    Rank best = 0;
#pragma unroll 8
    for (int i = thread_index(); i < count_; i += sampling_threads) {
      best = Larger{}(best, rank_of(items_[i]));
    }
    return best;
  }

  template <class Term>
  __device__ double sum(const Term& term) const {
    double own = 0;
#pragma unroll 8
    for (int i = thread_index(); i < count_; i += sampling_threads) {
      own += term(items_[i]);
    }
    return block().sum(own);
  }

  /// `keep` may change the score. A round is read before its scan's barrier, and written no further on than it lay.
  template <class Keep>
  __device__ void filter(const Keep& keep) {
    int kept = 0;
    for (int round = 0; round < count_; round += sampling_threads * scan_items) {
      const int first = round + thread_index() * scan_items;
      TokenScore own[scan_items];
      unsigned keeps = 0;
#pragma unroll
      for (int i = 0; i < scan_items; ++i) {
        own[i] = items_[min(first + i, count_ - 1)];
        if (keep(own[i]) && first + i < count_) keeps |= 1U << i;
      }
      int in_round = 0;
      int next = kept + block().sum_before(__popc(keeps), in_round);
#pragma unroll
      for (int i = 0; i < scan_items; ++i) {
        if ((keeps >> i & 1) != 0) items_[next++] = own[i];
      }
      kept += in_round;
    }
    count_ = kept;
    __syncthreads();
  }

  /// The first at which the running sum of scores passes `unit` of the whole.
  __device__ TokenId invert(double unit) const {
    const int each = parts_of(count_, sampling_threads);
    const int first = min(thread_index() * each, count_);
    const int end = min(first + each, count_);
    double own = 0;
    for (int i = first; i < end; ++i) {
      own += items_[i].score;
    }
    double total = 0;
    double passed = block().sum_before(own, total);
    int from_end = 0;  // Rounding may leave none that passes, and then it is the last.
    for (int i = first; i < end; ++i) {
      passed += items_[i].score;
      if (passed > unit * total) from_end = max(from_end, count_ - 1 - i);
    }
    return items_[count_ - 1 - static_cast<int>(block().largest(from_end))].token;
  }

 private:
  TokenScore* items_;
  int count_;
};

/// Keeps the `k` likeliest, and whatever ties with the last of them.
__device__ void keep_top_k(Candidates& candidates, Rank own_best, int k) {
  const auto keep_from = [&](Rank least) {
    candidates.filter([&](const TokenScore& candidate) { return ordered_bits(candidate.score) >= least; });
  };
  // The k-th largest of the threads' own bests is cheap to find, and leaves few to search.
  if (k <= sampling_threads)
    keep_from(bisect(32, [&](Rank least) { return block().sum(own_best >> 32 >= least) >= k; }));
  keep_from(bisect(32, [&](Rank least) {
    return candidates.sum([&](TokenScore candidate) { return ordered_bits(candidate.score) >= least; }) >= k;
  }));
}

/// Keeps the fewest likeliest that hold `share` of the mass. Scores are probabilities times a common factor.
__device__ void keep_nucleus(Candidates& candidates, double share) {
  const double total = candidates.sum([](TokenScore candidate) { return candidate.score; });
  // All below this together weigh less than what is to be cut, so none of them can stay.
  const double negligible = 0.5 * (1 - share) * total / candidates.count();
  candidates.filter([&](const TokenScore& candidate) { return candidate.score >= negligible; });

  const auto enough = [&](Rank least) {
    const double mass = candidates.sum([&](TokenScore one) { return rank_of(one) >= least ? one.score : 0.0F; });
    return mass > 0 && mass >= share * total;
  };
  Rank least = bisect(32, [&](Rank score) { return enough(score << 32); }) << 32;
  if (candidates.sum([&](TokenScore one) { return rank_of(one) >> 32 == least >> 32; }) > 1) {
    least |= bisect(32, [&](Rank id) { return enough(least | id); });
  }
  candidates.filter([&](const TokenScore& candidate) { return rank_of(candidate) >= least; });
}

__device__ TokenId draw_token(const Sampler& sampler, int row, int slices) {
  const Draw draw = sampler.step->draws[row];
  const Rank peak = block().largest(thread_index() < slices ? sampler.slice_peaks[row][thread_index()] : 0);
  if (peak == damaged_rank || from_rank(peak).score == -INFINITY) return damaged_logits;
  const bool is_penalised = draw.prompt_tokens + draw.output_tokens > 0 || !draw.may_stop;
  if (draw.temperature <= 0 && !is_penalised) return from_rank(peak).token;

  Candidates candidates(sampler.candidates[block_column()], sampler.logits[row], sampler.vocabulary);
  const TokenId* stops = sampler.step->penalised.data + draw.first_penalised;
  const TokenId* prompt = stops + draw.stop_tokens;
  const float* logits = sampler.logits[row];
  candidates.penalise({prompt, draw.prompt_tokens}, logits, draw.repetition_penalty, 0);
  candidates.penalise({prompt + draw.prompt_tokens, draw.output_tokens}, logits, draw.repetition_penalty,
                      draw.presence_penalty);
  candidates.penalise({stops, draw.may_stop ? 0 : draw.stop_tokens}, logits, 1, INFINITY);
  const Rank own_best = candidates.own_best();
  const TokenScore best = from_rank(block().largest(own_best));
  if (draw.temperature <= 0) return best.token;

  if (draw.top_k > 0 && draw.top_k < sampler.vocabulary) keep_top_k(candidates, own_best, draw.top_k);
  candidates.filter([&](TokenScore& candidate) {
    candidate.score = expf((candidate.score - best.score) / draw.temperature);
    return candidate.score > 0 && candidate.score >= draw.min_p;
  });
  if (candidates.count() == 0) return best.token;
  if (draw.top_p < 1) keep_nucleus(candidates, fmaxf(draw.top_p, 0));
  return candidates.invert(draw.unit);
}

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
  if (thread_index() == 0) sampler.slice_peaks[row][block_column()] = best;
}

__global__ void __launch_bounds__(sampling_threads) draw_rows(Sampler sampler, int slices) {
  follow_earlier_kernels();
  for (int row = block_column(); row < sampler.step->draws.size; row += static_cast<int>(gridDim.x)) {
    const TokenId token = draw_token(sampler, row, slices);
    if (thread_index() == 0) sampler.tokens[row] = token;
  }
}

}  // namespace

void draw_tokens(Stream& stream, const Sampler& sampler, int rows) {
  const int slices = std::min(most_logit_slices, parts_of(sampler.vocabulary, 8 * sampling_threads));
  launch(stream, {slices, rows, sampling_threads, sizeof(Collectives)}, find_peaks, sampler);
  launch(stream, {std::min(rows, most_drawers), 1, sampling_threads, sizeof(Collectives)}, draw_rows, sampler, slices);
}

}  // namespace serve::detail::gpu
