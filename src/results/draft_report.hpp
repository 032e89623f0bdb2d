#pragma once
// Acceptance, under the names that `vllm bench serve` gives it.

#include <string>

#include <nlohmann/json_fwd.hpp>

#include <serve/core/drafts.hpp>

namespace serve::detail {

/// The keys `spec_decode_*`. Lists have an entry for each of `positions`.
nlohmann::ordered_json draft_keys(const DraftTotals& totals, Tokens positions);

/// One line, which ends with the flags that make `sim` draft alike.
std::string describe_drafts(const DraftTotals& totals, Tokens positions);

}  // namespace serve::detail
