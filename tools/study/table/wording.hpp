#pragma once
// The words of a report.

#include <string>
#include <string_view>

#include "tools/study/plan/manifest.hpp"
#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

/// "p99 TTFT (ms)" for p99_ttft_ms. The manifest's own labels come first, and an unknown column is its name.
std::string column_label(const Manifest& manifest, const PartResults& results, const std::string& column);
std::string formula_label(const Manifest& manifest, const PartResults& results, const Formula& formula);

/// What a part found, with its numbers filled in. Empty if it has no finding, or no run that succeeded.
std::string finding_of(const PartResults& results);

/// "2.61 ± 0.04"
std::string estimate_text(const Estimate& estimate);
/// "2.7 to 8", "2.6" or "at most 1"
std::string published_text(const ClaimSpec& claim);
std::string ours_text(const Judgement& judgement);

/// Valid UTF-8 with a space for each control character, except those in `kept`.
std::string printable(std::string text, std::string_view kept = {});
std::string capitalised(std::string text);

}  // namespace serve::detail::studies
