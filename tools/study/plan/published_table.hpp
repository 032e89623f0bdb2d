#pragma once
// Reads a table of published values as people save it.

#include <string>
#include <vector>

#include "tools/study/plan/origin.hpp"
#include "tools/study/plan/table.hpp"

namespace serve::detail::studies {

inline constexpr std::size_t max_published_rows = 10'000;

struct PublishedTable {
  Table values;
  std::vector<int> lines;  ///< Of each row.
};

/// Keeps only the `wanted` columns, whose header may lie below a title. Commas, semicolons, tabs or bars may part the
/// cells, and a number may have a decimal comma or separators of thousands. Throws InputError with the line.
PublishedTable read_published_table(std::string text, const Origin& start, const std::vector<std::string>& wanted);

}  // namespace serve::detail::studies
