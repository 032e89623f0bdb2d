#include "src/results/draft_report.hpp"

#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace serve::detail {
namespace {

double share_of(std::int64_t part, std::int64_t whole) { return whole > 0 ? static_cast<double>(part) / whole : 0; }

std::int64_t over_positions(const std::vector<std::int64_t>& counts) {
  return std::reduce(counts.begin(), counts.end());
}

std::vector<double> by_position(const std::vector<std::int64_t>& counts, std::int64_t whole, Tokens positions) {
  std::vector<double> shares(positions);
  for (Tokens i = 0; i < std::min(positions, std::ssize(counts)); ++i) {
    shares[i] = share_of(counts[i], whole);
  }
  return shares;
}

}  // namespace

nlohmann::ordered_json draft_keys(const DraftTotals& totals, Tokens positions) {
  const std::int64_t verified = over_positions(totals.verified);
  const std::int64_t accepted = over_positions(totals.accepted);
  return {{"spec_decode_acceptance_rate", 100 * share_of(accepted, verified)},
          {"spec_decode_acceptance_length", 1 + share_of(accepted, totals.drafts())},
          {"spec_decode_num_drafts", totals.drafts()},
          {"spec_decode_draft_tokens", verified},
          {"spec_decode_accepted_tokens", accepted},
          {"spec_decode_per_position_acceptance_rates", by_position(totals.accepted, totals.drafts(), positions)},
          {"spec_decode_per_position_draft_rates", by_position(totals.verified, totals.decodes, positions)}};
}

std::string describe_drafts(const DraftTotals& totals, Tokens positions) {
  return fmt::format("{} of {} guesses accepted: --draft-rate {:.3f} --acceptance {:.3f}",
                     over_positions(totals.accepted), over_positions(totals.verified),
                     share_of(totals.drafts(), totals.decodes),
                     fmt::join(by_position(totals.accepted, totals.drafts(), positions), ","));
}

}  // namespace serve::detail
