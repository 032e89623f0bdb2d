#pragma once
// The random choices that made-up and replayed workloads share.

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include <serve/core/random.hpp>
#include <serve/study/workloads.hpp>

namespace serve::detail {

// The two NumPy generators that `vllm bench serve` draws from, written from their published algorithms. The order of
// their arithmetic is part of the result, which has to match NumPy's to the last bit.

/// `numpy.random.seed(seed)`, then `numpy.random.gamma`.
class LegacyGamma {
 public:
  /// NumPy takes only 32 bits; the upper half of a longer seed is folded in.
  explicit LegacyGamma(std::uint64_t seed) : twister_(static_cast<std::uint32_t>(seed ^ (seed >> 32))) {}

  /// A draw of scale 1. The shape is finite and above 0.
  double draw(double shape);

 private:
  double uniform();
  double exponential();
  double normal();
  double draw_below_one(double shape);
  double draw_above_one(double shape);

  std::mt19937 twister_;
  std::optional<double> spare_normal_;
};

/// `numpy.random.default_rng(seed)`, then `integers`: PCG64 (O'Neill, 2014), seeded through a SeedSequence.
class Pcg64Integers {
 public:
  explicit Pcg64Integers(std::uint64_t seed);

  /// Both ends are included, and they are less than 2^32 - 1 apart. If they are equal, nothing is drawn.
  std::int64_t draw(std::int64_t low, std::int64_t high);

 private:
  void advance();
  std::uint32_t next_word();

  __uint128_t state_ = 0;
  __uint128_t increment_ = 0;
  std::optional<std::uint32_t> spare_word_;
};

/// Each use of the seed has a stream of its own, so that turning one option on changes nothing else.
/// Published results depend on these numbers: add to the end.
enum class Draw {
  prompt_tokens = 1001,  // clear of the small indices from which other parts derive their streams
  output_tokens,
  prefix_tokens,
  block_tokens,
  injected_tokens,
  prefix_group,
  turn_count,
  turn_lengths,
  delay,
  tenant,
  priority,
  tier,
  input_tail,
  output_tail,
  length_hint,
  lap,
  session,
  turns_tail,
};

constexpr std::uint64_t stream_of(std::uint64_t seed, Draw use) {
  return random_bits(seed, static_cast<std::uint64_t>(use));
}

/// When `count` requests are sent, as `vllm bench serve` has it: gamma gaps, stretched so that the last request is sent
/// at count / rate.
std::vector<Duration> draw_arrival_times(const WorkloadOptions& options, std::int64_t count);

/// Stands for the workload's longest output until that is known.
inline constexpr Tokens shared_limit = all_tokens;

/// Puts an Overlay on requests.
class Labeller {
 public:
  Labeller(Overlay overlay, std::uint64_t seed);

  /// A request that generates `output_length` tokens, with the labels that fall to `client`, and no prompt yet. `turn`
  /// tells the client's requests apart. Its limit is `shared_limit` unless the overlay has one.
  Submission request(std::uint64_t client, std::uint64_t turn, Tokens output_length) const;

 private:
  Overlay overlay_;
  std::uint64_t seed_;
  std::vector<double> tenant_shares_;  ///< Running sums.
  std::vector<double> tier_shares_;
};

}  // namespace serve::detail
