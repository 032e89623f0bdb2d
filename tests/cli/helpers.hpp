#pragma once
// Between the tests' expected values and the lines that `servelab` reads and writes.

#include <filesystem>
#include <string>
#include <vector>

#include "src/support/json.hpp"
#include "tests/support/agreement.hpp"
#include "tests/support/program.hpp"

namespace serve::test {

using Words = std::vector<std::string>;

Words joined(Words first, const Words& second);

/// The folder of the trained Qwen3.5 in tests/data.
std::string tiny_folder();

std::string file_text(const std::filesystem::path& file);
std::vector<detail::Json> json_lines(const std::string& text);

/// What `score` reads for a recording's texts.
std::string score_input(const Recording& expected);

/// Passes if `score` with these flags succeeds on a recording's texts and agrees with it.
boost::test_tools::predicate_result scores_agree(const Recording& expected, const Words& flags, Tolerance tolerance,
                                                 RunOptions options = {});

/// Checks `tokenize` on each case that has a text, in a file from tests/oracles/tokenizer_ids.py.
void check_tokenize(const std::string& model, const std::filesystem::path& cases, RunOptions options = {});

}  // namespace serve::test
