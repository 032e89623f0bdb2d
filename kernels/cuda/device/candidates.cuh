#pragma once
// A block's list of candidate tokens, in the order of their ids. It finds each cut by bisection rather than by sorting,
// and uses no atomics, so a draw is the same every time.

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/device/warp.cuh"
#include "kernels/cuda/sampling_kernels.hpp"

namespace serve::detail::gpu {

inline constexpr int sampling_threads = 256;
inline constexpr int scan_items = 16;  // to a thread, in a round of a scan

/// A likelier token has a larger rank, and of equals the one with the lower id.
using Rank = std::uint64_t;
inline constexpr Rank damaged_rank = ~Rank{0};

__device__ inline std::uint32_t ordered_bits(float score) {
  const auto bits = bits_as<std::uint32_t>(score + 0.0F);  // The addition turns -0 into 0.
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
}

__device__ inline float from_ordered_bits(std::uint32_t bits) {
  return bits_as<float>((bits >> 31) != 0 ? bits & 0x7fffffff : ~bits);
}

__device__ inline Rank rank_of(TokenScore candidate) {
  return Rank{ordered_bits(candidate.score)} << 32 | ~static_cast<std::uint32_t>(candidate.token);
}

__device__ inline TokenScore from_rank(Rank rank) {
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

  int starts[most_logit_slices];  ///< For Candidates::joined.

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

__device__ inline Collectives& block() { return shared_memory<Collectives>(); }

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
  /// The tokens [first, end).
  __device__ Candidates(TokenScore* room, const float* logits, int first, int end)
      : items_(room), first_(first), count_(end - first) {
#pragma unroll 8
    for (int i = thread_index(); i < count_; i += sampling_threads) {
      room[i] = {first + i, logits[first + i]};
    }
    __syncthreads();
  }

  /// Joins lists that lie `span` apart in `room`. Thread i gives the length of list i.
  __device__ static Candidates joined(TokenScore* room, int span, int own_count) {
    Candidates all(room);
    const int own_start = block().sum_before(own_count, all.count_);
    if (thread_index() < most_logit_slices) block().starts[thread_index()] = own_start;
    __syncthreads();
    for (int round = 0, list = 0; round < all.count_; round += sampling_threads) {
      const int i = min(round + thread_index(), all.count_ - 1);
      while (list + 1 < most_logit_slices && block().starts[list + 1] <= i) {
        ++list;
      }
      const TokenScore own = room[list * span + i - block().starts[list]];
      __syncthreads();  // An item moves down, so only onto what this round or an earlier one has read.
      if (i == round + thread_index()) room[i] = own;
    }
    __syncthreads();
    return all;
  }

  __device__ int count() const { return count_; }

  /// Before any is dropped. Starting from the logit charges a repeated token only once.
  __device__ void penalise(List<TokenId> tokens, const float* logits, float repetition, float penalty) const {
    for (int i = thread_index(); i < tokens.size; i += sampling_threads) {
      if (tokens[i] < first_ || tokens[i] >= first_ + count_) continue;
      const float logit = logits[tokens[i]];
      items_[tokens[i] - first_].score = (logit > 0 ? logit / repetition : logit * repetition) - penalty;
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
  __device__ explicit Candidates(TokenScore* room) : items_(room) {}

  TokenScore* items_;
  int first_ = 0;
  int count_ = 0;
};

/// Keeps the `k` likeliest, and whatever ties with the last of them.
__device__ inline void keep_top_k(Candidates& candidates, Rank own_best, int k) {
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

/// Of `count` tokens, all below this together weigh less than what a nucleus cuts, so none of them can stay.
__device__ inline double negligible_weight(double share, double total, int count) {
  return 0.5 * (1 - share) * total / count;
}

/// Keeps the fewest likeliest that hold `share` of the mass. Scores are probabilities times a common factor. Of the
/// `vocabulary` tokens, negligible ones with `dropped` mass in all are gone already.
__device__ inline void keep_nucleus(Candidates& candidates, double share, double dropped, int vocabulary) {
  const double total = dropped + candidates.sum([](TokenScore candidate) { return candidate.score; });
  const double negligible = negligible_weight(share, total, dropped > 0 ? vocabulary : candidates.count());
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

}  // namespace serve::detail::gpu
