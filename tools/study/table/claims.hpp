#pragma once
// Verdicts on a paper's claims, from a part's results.

#include <optional>
#include <string>
#include <vector>

#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

/// An effect is the distance from the neutral value, sample by sample, towards the side that the paper claims.
enum class Verdict {
  reproduced,      ///< As `same_direction`, and the mean is as published, within the tolerance.
  same_direction,  ///< Our effect's whole 95% interval is above 0, and its mean is the least effect or more.
  inconclusive,    ///< The interval is too wide to tell.
  not_reproduced,  ///< The whole interval is below the least effect.
  undecided,  ///< A run or a request failed, an output was truncated, a capacity is a bound, or a value is missing.
};

const char* name_of(Verdict verdict);

struct Judgement {
  const ClaimSpec* claim = nullptr;
  std::string subject;  ///< The value of the claim's axis of cases, if it has one.
  std::optional<Estimate> ours;
  std::optional<double> neutral;
  Verdict verdict = Verdict::undecided;
};

/// One for each claim and case, in the manifest's order. Throws InputError for a mistake in a formula.
std::vector<Judgement> judge_claims(const PartResults& results);

}  // namespace serve::detail::studies
