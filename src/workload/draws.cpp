#include "src/workload/draws.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

namespace serve::detail {
namespace {

/// A 32-bit hash whose multiplier moves on with every call.
struct RollingHash {
  std::uint32_t multiplier;
  std::uint32_t step;

  std::uint32_t operator()(std::uint32_t word) {
    word ^= multiplier;
    multiplier *= step;
    word *= multiplier;
    return word ^ (word >> 16);
  }
};

/// NumPy's SeedSequence, which is O'Neill's seed_seq_fe with a pool of four words.
std::array<std::uint64_t, 4> expand_seed(std::uint64_t seed) {
  RollingHash absorb{0x43b0d7e5, 0x931e8875};
  std::array pool{absorb(static_cast<std::uint32_t>(seed)), absorb(seed >> 32), absorb(0), absorb(0)};
  for (std::size_t from = 0; from < pool.size(); ++from) {
    for (std::size_t to = 0; to < pool.size(); ++to) {
      if (to == from) continue;
      const std::uint32_t mixed = 0xca01f9ddU * pool[to] - 0x4973f715U * absorb(pool[from]);
      pool[to] = mixed ^ (mixed >> 16);
    }
  }

  RollingHash emit{0x8b51f9dd, 0x58f38ded};
  std::array<std::uint64_t, 4> words{};
  for (std::size_t half = 0; half < 2 * words.size(); ++half) {
    words[half / 2] |= std::uint64_t{emit(pool[half % pool.size()])} << (half % 2 * 32);
  }
  return words;
}

constexpr __uint128_t join(std::uint64_t high, std::uint64_t low) { return __uint128_t{high} << 64 | low; }

}  // namespace

double LegacyGamma::draw(double shape) {
  if (shape == 1) return exponential();
  return shape < 1 ? draw_below_one(shape) : draw_above_one(shape);
}

double LegacyGamma::uniform() {
  const auto high = static_cast<double>(twister_() >> 5);
  const auto low = static_cast<double>(twister_() >> 6);
  return (high * 0x1p26 + low) * 0x1p-53;
}

double LegacyGamma::exponential() { return -std::log(1 - uniform()); }

/// Marsaglia's polar method, which gives two at a time.
double LegacyGamma::normal() {
  if (const auto spare = std::exchange(spare_normal_, std::nullopt)) return *spare;
  while (true) {
    const double x = 2 * uniform() - 1;
    const double y = 2 * uniform() - 1;
    const double radius_squared = x * x + y * y;
    if (radius_squared >= 1 || radius_squared == 0) continue;
    const double factor = std::sqrt(-2 * std::log(radius_squared) / radius_squared);
    spare_normal_ = factor * x;
    return factor * y;
  }
}

/// Rejection from an envelope with a power-law head and an exponential tail.
double LegacyGamma::draw_below_one(double shape) {
  while (true) {
    const double place = uniform();
    const double threshold = exponential();
    const bool in_head = place <= 1 - shape;
    const double tail = in_head ? 0 : -std::log((1 - place) / shape);
    const double candidate = std::pow(in_head ? place : 1 - shape + shape * tail, 1 / shape);
    if (candidate <= threshold + tail) return candidate;
  }
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables", 2000, in that paper's letters.
double LegacyGamma::draw_above_one(double shape) {
  const double d = shape - 1.0 / 3;
  const double c = 1 / std::sqrt(9 * d);
  while (true) {
    const double x = normal();
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root;
    const double u = uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x)) return d * v;
    if (std::log(u) < 0.5 * x * x + d * (1 - v + std::log(v))) return d * v;
  }
}

Pcg64Integers::Pcg64Integers(std::uint64_t seed) {
  const std::array<std::uint64_t, 4> words = expand_seed(seed);
  increment_ = join(words[2], words[3]) << 1 | 1;
  advance();
  state_ += join(words[0], words[1]);
  advance();
}

/// Lemire, "Fast random integer generation in an interval", 2019.
std::int64_t Pcg64Integers::draw(std::int64_t low, std::int64_t high) {
  if (low == high) return low;
  const auto choices = static_cast<std::uint32_t>(high - low + 1);
  const std::uint32_t biased = -choices % choices;  // 2^32 mod choices
  while (true) {
    const std::uint64_t product = std::uint64_t{next_word()} * choices;
    if (static_cast<std::uint32_t>(product) >= biased) return low + static_cast<std::int64_t>(product >> 32);
  }
}

void Pcg64Integers::advance() { state_ = state_ * join(0x2360ed051fc65da4, 0x4385df649fccf645) + increment_; }

/// Each step yields 64 bits, which are used lower half first.
std::uint32_t Pcg64Integers::next_word() {
  if (const auto spare = std::exchange(spare_word_, std::nullopt)) return *spare;
  advance();
  const auto folded = static_cast<std::uint64_t>(state_ >> 64 ^ state_);
  const std::uint64_t bits = std::rotr(folded, static_cast<int>(state_ >> 122));
  spare_word_ = bits >> 32;
  return static_cast<std::uint32_t>(bits);
}

namespace {

std::size_t choose(const std::vector<double>& running_shares, double unit) {
  const auto last = running_shares.end() - 1;
  return std::upper_bound(running_shares.begin(), last, unit * *last) - running_shares.begin();
}

}  // namespace

std::vector<Duration> draw_arrival_times(const WorkloadOptions& options, std::int64_t count) {
  std::vector<Duration> times(count);
  if (!options.request_rate || std::isinf(*options.request_rate)) return times;

  const double rate = *options.request_rate;
  const double shape = options.burstiness;
  LegacyGamma gamma(options.seed);
  double sum = 0;
  for (Duration& time : times) {
    sum += std::isinf(shape) ? 1 / rate : 1 / (rate * shape) * gamma.draw(shape);
    time = Duration{sum};
  }
  const double stretch = static_cast<double>(count) / rate / sum;
  if (!std::isfinite(stretch)) return times;  // every gap of a very bursty load can underflow
  for (Duration& time : times) {
    time *= stretch;
  }
  return times;
}

Labeller::Labeller(Overlay overlay, std::uint64_t seed) : overlay_(std::move(overlay)), seed_(seed) {
  for (int rank = 1; rank <= overlay_.tenants; ++rank) {
    tenant_shares_.push_back(std::pow(rank, -overlay_.tenant_skew));
  }
  for (const SloTier& tier : overlay_.slo_tiers) {
    tier_shares_.push_back(tier.share);
  }
  std::partial_sum(tenant_shares_.begin(), tenant_shares_.end(), tenant_shares_.begin());
  std::partial_sum(tier_shares_.begin(), tier_shares_.end(), tier_shares_.begin());
}

Submission Labeller::request(std::uint64_t client, std::uint64_t turn, Tokens output_length) const {
  Submission request{.max_tokens = overlay_.exact_limits ? output_length : overlay_.max_tokens.value_or(shared_limit),
                     .output_length = output_length,
                     .ignore_eos = true,
                     .limit_is_exact = overlay_.exact_limits};

  Labels& labels = request.labels;
  if (overlay_.length_hints) {
    const double error = random_normal(random_bits(random_bits(stream_of(seed_, Draw::length_hint), client), turn));
    const double hint = static_cast<double>(output_length) * std::exp(*overlay_.length_hints * error);
    labels.length_hint = std::llround(std::clamp<double>(hint, 1, max_workload_tokens));
  }
  if (!tenant_shares_.empty()) {
    const std::size_t tenant = choose(tenant_shares_, random_unit(stream_of(seed_, Draw::tenant), client));
    labels.tenant = "tenant-" + std::to_string(tenant);
  }
  if (overlay_.priorities > 0) {
    labels.priority = static_cast<int>(random_below(stream_of(seed_, Draw::priority), client, overlay_.priorities));
  }
  if (!tier_shares_.empty()) {
    const std::size_t place = choose(tier_shares_, random_unit(stream_of(seed_, Draw::tier), client));
    const SloTier& tier = overlay_.slo_tiers[place];
    labels.slo = tier.slo;
    labels.priority = tier.priority.value_or(labels.priority);
    labels.attributes.set("tier", tier.name.empty() ? std::to_string(place) : tier.name);
  }
  return request;
}

}  // namespace serve::detail
