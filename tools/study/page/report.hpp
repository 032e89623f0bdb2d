#pragma once

#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

/// Writes the CSV files, the figures and report.html, in place of the folder's last ones. Without gnuplot it says so,
/// and writes all but the pictures. Returns how many figures gnuplot failed on. Throws InputError for a mistake in a
/// formula, and then leaves the last report as it was.
int write_report(const StudyResults& study, const StudyOptions& options);

}  // namespace serve::detail::studies
