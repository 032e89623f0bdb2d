#pragma once
// What `servelab study` says on the terminal.

#include "tools/study/table/results.hpp"

namespace serve::detail {

void print_shipped_studies();
void print_parts(const studies::Manifest& manifest);
/// Each part's warnings, finding and verdicts.
void print_findings(const studies::StudyResults& study);

}  // namespace serve::detail
