#include "src/workload/draws.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

#include "src/workload/numpy_random.hpp"

namespace serve::detail {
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
