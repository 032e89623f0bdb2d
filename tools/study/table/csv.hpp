#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/study/plan/table.hpp"
#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

/// One line. Numbers keep every digit. Text that a spreadsheet would take for a formula gets an apostrophe before it,
/// and line breaks become spaces, since gnuplot reads by lines.
std::string csv_line(const std::vector<Value>& cells);

/// A row for each run. On `sim`, the same study gives the same bytes.
std::string results_csv(const std::vector<const PartResults*>& parts);

/// A row for each published value.
std::string comparison_csv(const std::vector<const PartResults*>& parts);

/// A row for each verdict.
std::string claims_csv(const std::vector<const PartResults*>& parts);

/// Calls `take` with the text and the name of each result in such a file as the next.
void for_each_result(const std::filesystem::path& file,
                     const std::function<void(const std::string& text, const std::string& name)>& take);

/// Adds a row for each result in the file, ours or one that `vllm bench serve --save-result` wrote, with the columns of
/// a study's CSV and `file`. vLLM's `--append-result` puts several into one file. Throws InputError for anything that
/// is no result.
void add_results(const std::filesystem::path& file, Table& table);

}  // namespace serve::detail::studies
