#pragma once
// The two syntaxes of a trace. Each reader fills a Sheet from its text, whose lines end in LF, and unescapes cells in
// place.

#include "src/support/csv_reader.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {

void read_table(Sheet& sheet, const CsvHeader& header, const Progress& progress);

/// Reads JSON objects: one a line, spread over lines, or in an array.
void read_objects(Sheet& sheet, TextPlace start, const Progress& progress);

}  // namespace serve::detail::traces
