#pragma once
// The tables of a report, as HTML. One without rows is empty.

#include <string>
#include <vector>

#include "tools/study/table/claims.hpp"
#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

/// Our values at each point.
std::string points_table(const Manifest& manifest, const PartResults& results);
/// Our mean and worst error against the published values, by measure.
std::string error_summary_table(const Manifest& manifest, const PartResults& results);
/// Each published value beside ours.
std::string comparison_table(const Manifest& manifest, const PartResults& results);
std::string claims_table(const std::vector<Judgement>& judgements);

}  // namespace serve::detail::studies
