#pragma once
// The two syntaxes of a trace. Each reader fills a Sheet from its text, whose lines end in LF, and unescapes cells in
// place.

#include <optional>

#include "src/core/csv_reader.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {

/// If `line` is the header of a trace, what stands between its names.
std::optional<char> header_separator(std::string_view line, const ColumnNames& names);
void read_table(Sheet& sheet, TextPlace header, char separator, const Progress& progress);

/// Reads JSON objects: one a line, spread over lines, or in an array.
void read_objects(Sheet& sheet, TextPlace start, const Progress& progress);

}  // namespace serve::detail::traces
