#pragma once
// Reads results to compare: ours, and those that `vllm bench serve --save-result` writes.

#include <filesystem>

#include "tools/study/plan/table.hpp"

namespace serve::detail::studies {

/// Adds a row for each result in the file, with the columns of a study's CSV and `file`. vLLM's `--append-result` puts
/// several into one file. Throws InputError for anything that is no result.
void add_results(const std::filesystem::path& file, Table& table);

}  // namespace serve::detail::studies
