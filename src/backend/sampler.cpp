#include "src/backend/sampler.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>

namespace serve::detail {
namespace {

using Logits = std::span<const float>;
constexpr float infinity = std::numeric_limits<float>::infinity();

struct Candidate {
  TokenId token = 0;
  float score = 0;
};

/// A total order, so that no result depends on how the standard library breaks ties.
constexpr auto likelier = [](const Candidate& left, const Candidate& right) {
  return left.score > right.score || (left.score == right.score && left.token < right.token);
};

/// Every token's probability times a common factor. Sums by block let a search pass over most of them.
class Weights {
 public:
  void fill(Logits logits, float peak, float temperature, Exponentials exponentials) {
    each_.resize(logits.size());
    blocks_.clear();
    total_ = 0;
    for (TokenId first = 0; first < std::ssize(logits); first += block) {
      total_ +=
          blocks_.emplace_back(exponentials(&logits[first], end_of(first) - first, peak, temperature, &each_[first]));
    }
  }

  double total() const { return total_; }
  float operator[](TokenId token) const { return each_[token]; }

  /// Calls `visit(token)` in order, for all that weigh `least` or more, and more than nothing.
  template <class Visit>
  void for_each_from(float least, const Visit& visit) const {
    for (TokenId first = 0; first < std::ssize(each_); first += block) {
      for (TokenId token = first; blocks_[first / block] >= least && token < end_of(first); ++token) {
        if (each_[token] > 0 && each_[token] >= least) visit(token);
      }
    }
  }

  /// The first token at which the running sum passes `unit` of the whole. Rounding may leave none, in a block or in all
  /// of them, and then it is the last there that weighs anything.
  TokenId invert(double unit) const {
    double left = unit * total_;
    const TokenId first = block * find_passing(blocks_, left);
    return first + find_passing(std::span(each_).subspan(first, end_of(first) - first), left);
  }

 private:
  static constexpr int block = 256;

  TokenId end_of(TokenId first) const { return std::min(first + block, static_cast<TokenId>(each_.size())); }

  /// Takes the weights before the one that it finds off `left`.
  static int find_passing(std::span<const float> weights, double& left) {
    int last = static_cast<int>(weights.size()) - 1;
    while (last > 0 && weights[last] == 0) {
      --last;
    }
    int found = 0;
    while (found < last && weights[found] <= left) {
      left -= weights[found++];
    }
    return found;
  }

  std::vector<float> each_;
  std::vector<float> blocks_;
  double total_ = 0;
};

/// Buffers of the vocabulary's size, which each thread allocates once.
struct DrawBuffers {
  Weights weights;
  std::vector<float> penalised;
  std::vector<Candidate> candidates;
  std::vector<Candidate> ranked;
};

DrawBuffers& own_scratch() {
  thread_local DrawBuffers scratch;
  return scratch;
}

/// Compilers do not vectorise a floating-point maximum by themselves, hence the explicit vectors.
float largest(Logits logits) {
  using Quad = float __attribute__((vector_size(4 * sizeof(float))));
  constexpr std::size_t chains = 4;  // independent, to hide the latency of the comparison
  constexpr Quad lowest = {-infinity, -infinity, -infinity, -infinity};
  Quad peaks[chains] = {lowest, lowest, lowest, lowest};
  auto sound = lowest < infinity;
  std::size_t next = 0;
  for (; next + 4 * chains <= logits.size(); next += 4 * chains) {
    for (std::size_t chain = 0; chain < chains; ++chain) {
      Quad values;
      std::memcpy(&values, &logits[next + 4 * chain], sizeof values);
      sound &= values < infinity;
      peaks[chain] = peaks[chain] > values ? peaks[chain] : values;
    }
  }
  float peak = -infinity;
  for (int lane = 0; lane < 4; ++lane) {
    if (sound[lane] == 0) refuse_logits();
    peak = std::max({peak, peaks[0][lane], peaks[1][lane], peaks[2][lane], peaks[3][lane]});
  }
  for (const float logit : logits.subspan(next)) {
    if (std::isnan(logit) || logit == infinity) refuse_logits();
    peak = std::max(peak, logit);
  }
  return peak;
}

/// One pass finds the best block, and only that block is searched for the id.
Candidate likeliest(Logits logits) {
  constexpr std::size_t block = 2048;
  Candidate best{0, -infinity};
  for (std::size_t first = 0; first < logits.size(); first += block) {
    const float peak = largest(logits.subspan(first, std::min(block, logits.size() - first)));
    if (peak > best.score) best = {static_cast<TokenId>(first), peak};
  }
  if (best.score == -infinity) refuse_logits();
  while (logits[best.token] != best.score) {
    ++best.token;
  }
  return best;
}

/// Leaves the `count` likeliest tokens in `heap`, the least likely of them in front. `count` is in [1, logits.size()].
void select_likeliest(Logits logits, int count, std::vector<Candidate>& heap) {
  heap.clear();
  for (TokenId token = 0; token < count; ++token) {
    heap.push_back({token, logits[token]});
  }
  std::make_heap(heap.begin(), heap.end(), likelier);
  for (TokenId token = count; token < std::ssize(logits); ++token) {
    if (logits[token] <= heap.front().score) continue;
    std::pop_heap(heap.begin(), heap.end(), likelier);
    heap.back() = {token, logits[token]};
    std::push_heap(heap.begin(), heap.end(), likelier);
  }
}

/// Leaves every token in `ranked`, in the order of `likelier`. A heap takes longer over a whole vocabulary than a small
/// model takes for the row, so this is a radix sort, which is stable and so keeps equals in the order of their ids.
void rank_all(Logits logits, std::vector<Candidate>& ranked, std::vector<Candidate>& spare) {
  constexpr int digit_bits = 11;
  ranked.resize(logits.size());
  spare.resize(logits.size());
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    ranked[token] = {token, logits[token] + 0.0F};  // -0 becomes 0, which it equals
  }
  for (int shift = 0; shift < 32; shift += digit_bits) {
    const auto digit = [shift](const Candidate& candidate) {
      const auto bits = std::bit_cast<std::uint32_t>(candidate.score);
      const std::uint32_t falling = bits >> 31 != 0 ? bits : bits ^ 0x7fffffff;
      return falling >> shift & ((1U << digit_bits) - 1);
    };
    std::array<int, 1 << digit_bits> places{};
    for (const Candidate& candidate : ranked) {
      ++places[digit(candidate)];
    }
    std::partial_sum(places.begin(), places.end(), places.begin());
    for (auto candidate = ranked.rbegin(); candidate != ranked.rend(); ++candidate) {
      spare[--places[digit(*candidate)]] = *candidate;
    }
    ranked.swap(spare);
  }
}

Logits penalise(Logits logits, const SampleOrder& order, std::span<const TokenId> kept_drafts, DrawBuffers& scratch) {
  const Sampling& sampling = *order.sampling;
  const bool may_stop = std::ssize(order.generated) + std::ssize(kept_drafts) >= sampling.min_tokens;
  if (sampling.presence_penalty == 0 && sampling.repetition_penalty == 1 && may_stop) return logits;
  scratch.penalised.assign(logits.begin(), logits.end());
  const auto charge = [&](std::span<const TokenId> tokens, float penalty) {
    for (const TokenId token : tokens) {
      // A forced token may be padding. Starting from the original logit charges a repeated token only once.
      if (token < 0 || token >= std::ssize(logits)) continue;
      const float logit = logits[token];
      scratch.penalised[token] =
          (logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty) - penalty;
    }
  };
  charge(order.prompt, 0);
  charge(order.generated, sampling.presence_penalty);
  charge(kept_drafts, sampling.presence_penalty);
  if (!may_stop) charge(order.stop_tokens, HUGE_VALF);
  return scratch.penalised;
}

double mass(std::span<const Candidate> candidates) {
  double sum = 0;
  for (const Candidate& candidate : candidates) {
    sum += candidate.score;
  }
  return sum;
}

/// Keeps the fewest likeliest candidates that weigh `wanted`, in their order.
void keep_nucleus(double wanted, std::vector<Candidate>& candidates, std::vector<Candidate>& ranked) {
  // Halves the range that holds the last one to stay, which takes linear time where a sort would not.
  ranked = candidates;
  std::span<Candidate> range = ranked;
  while (range.size() > 1) {
    const std::size_t half = range.size() / 2;
    std::nth_element(range.begin(), range.begin() + half, range.end(), likelier);
    const double upper = mass(range.first(half));
    if (upper >= wanted) {
      range = range.first(half);
    } else {
      wanted -= upper;
      range = range.subspan(half);
    }
  }
  std::erase_if(candidates, [&](const Candidate& candidate) { return likelier(range.front(), candidate); });
}

/// Leaves the tokens that top-k, min-p and top-p keep in `scratch.candidates`, with their weights.
void apply_cuts(Logits logits, const Sampling& sampling, DrawBuffers& scratch) {
  const Weights& weights = scratch.weights;
  const double share = std::clamp(sampling.top_p, 0.0F, 1.0F);
  const bool cuts_at_k = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
  const bool cuts_first = cuts_at_k || sampling.min_p > 0;
  float lowest_logit = -infinity;
  float least = sampling.min_p;
  if (cuts_at_k) {
    select_likeliest(logits, sampling.top_k, scratch.ranked);
    lowest_logit = scratch.ranked.front().score;
    least = std::max(least, weights[scratch.ranked.front().token] / 2);  // The logits decide; this only saves time.
  } else if (!cuts_first) {
    // All the tokens below this together weigh less than what top-p cuts, so none of them can stay.
    least = static_cast<float>(0.5 * (1 - share) * weights.total() / static_cast<double>(logits.size()));
  }
  std::vector<Candidate>& candidates = scratch.candidates;
  candidates.clear();
  weights.for_each_from(least, [&](TokenId token) {
    if (logits[token] >= lowest_logit) candidates.push_back({token, weights[token]});
  });
  if (share == 1 || candidates.empty()) return;
  keep_nucleus(share * (cuts_first ? mass(candidates) : weights.total()), candidates, scratch.ranked);
}

/// Inverts the distribution function at `unit`, with the tokens in the order of their ids.
TokenId draw(Logits logits, const Sampling& sampling, double unit, Exponentials exponentials, DrawBuffers& scratch) {
  const Candidate best = likeliest(logits);
  if (sampling.temperature <= 0) return best.token;
  scratch.weights.fill(logits, best.score, sampling.temperature, exponentials);
  if (sampling.top_k <= 0 && sampling.min_p <= 0 && sampling.top_p >= 1) return scratch.weights.invert(unit);

  apply_cuts(logits, sampling, scratch);
  const std::vector<Candidate>& candidates = scratch.candidates;
  if (candidates.empty()) return best.token;
  const double target = unit * mass(candidates);
  double passed = 0;
  for (const Candidate& candidate : candidates) {
    passed += candidate.score;
    if (passed > target) return candidate.token;
  }
  return candidates.back().token;
}

}  // namespace

void refuse_logits() {
  throw Error("the model gave logits that are NaN or infinite: its weights are damaged, or a codec overflowed");
}

float plain_exponentials(const float* logits, int count, float peak, float temperature, float* weights) {
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    weights[i] = std::exp((logits[i] - peak) / temperature);
    sum += weights[i];
  }
  return static_cast<float>(sum);
}

void add_logprobs(Logits logits, int top, Sample& sample, Exponentials exponentials) {
  DrawBuffers& scratch = own_scratch();
  const float peak = likeliest(logits).score;
  scratch.weights.fill(logits, peak, 1, exponentials);
  const double normaliser = peak + std::log(scratch.weights.total());
  sample.logprob = static_cast<float>(logits[sample.token] - normaliser);
  if (top <= 0) return;

  if (top >= std::ssize(logits)) {
    rank_all(logits, scratch.ranked, scratch.candidates);
  } else {
    select_likeliest(logits, top, scratch.ranked);
    std::sort_heap(scratch.ranked.begin(), scratch.ranked.end(), likelier);
  }
  sample.top.reserve(scratch.ranked.size());
  for (const Candidate& candidate : scratch.ranked) {
    sample.top.push_back({candidate.token, static_cast<float>(candidate.score - normaliser)});
  }
}

std::optional<TokenId> forced_token(const SampleOrder& order, std::size_t index, int vocabulary) {
  if (index >= order.forced.size()) return std::nullopt;
  const TokenId token = order.forced[index];
  if (token < 0 || token >= vocabulary) {
    throw InputError(fmt::format("forced token {} is outside the vocabulary of {}", token, vocabulary));
  }
  return token;
}

Sample draw_token(Logits logits, int text_vocabulary, const SampleOrder& order, std::span<const TokenId> kept_drafts,
                  Exponentials exponentials) {
  DrawBuffers& scratch = own_scratch();
  const Sampling& sampling = *order.sampling;
  const std::size_t index = order.generated.size() + kept_drafts.size();
  Sample sample;
  if (const std::optional<TokenId> forced = forced_token(order, index, static_cast<int>(logits.size()))) {
    sample.token = *forced;
  } else {
    const Logits text = logits.first(std::min<std::size_t>(logits.size(), text_vocabulary));
    sample.token = draw(penalise(text, order, kept_drafts, scratch), sampling, random_unit(order.seed, index),
                        exponentials, scratch);
  }
  if (sampling.logprobs) add_logprobs(logits, *sampling.logprobs, sample, exponentials);
  return sample;
}

}  // namespace serve::detail
